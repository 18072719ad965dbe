"""Messages flow throughout, and every one that was acknowledged must be consumed."""

from functools import partial

import pytest

from apps.kafka.admin_tasks import ROUTINE, pairs, reassign
from apps.kafka.cluster import BROKERS, EVERYWHERE, Kafka
from apps.outage import leader_dies
from harness import wait_until


@pytest.fixture(scope="module")
def kafka(ensemble, tmp_path_factory):
    with Kafka(ensemble, tmp_path_factory.mktemp("kafka")) as kafka:
        kafka.start()
        yield kafka


@pytest.mark.parametrize("task", ROUTINE)
def test_admin_task(ensemble, kafka, task):
    registrations = kafka.registrations()
    with kafka.traffic():
        task(kafka, partial(leader_dies, ensemble))
    assert kafka.registrations() == registrations


def test_reassignment(ensemble, kafka):
    with kafka.traffic(pairs(0)) as topic:
        reassign(kafka, partial(leader_dies, ensemble), topic, pairs(1))


def test_controller_failover(ensemble, kafka):
    old = kafka.controller()
    survivors = [broker for broker in BROKERS if broker != old]
    with kafka.traffic() as topic:
        with leader_dies(ensemble, "/controller"):
            kafka.brokers[old].kill()
            wait_until(lambda: kafka.controller() in survivors, "another broker takes control")
            kafka.await_in_sync(topic, dict.fromkeys(EVERYWHERE, survivors))
            kafka.await_messages()
        kafka.new_topic({0: survivors})
        kafka.brokers[old].launch()
        kafka.await_in_sync(topic, EVERYWHERE)
