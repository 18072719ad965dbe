"""Kafka does not notice that its ZooKeeper is replaced."""

from contextlib import contextmanager, nullcontext
from functools import partial

import pytest

from apps.kafka.admin_tasks import ROUTINE, elect_a_controller, pairs, reassign
from apps.kafka.cluster import Kafka
from apps.outage import leader_dies
from harness import Ensemble, Ironkeeper, JavaZooKeeper
from migration.test_ensembles import change


@contextmanager
def our_leader_dies(ensemble, path):
    """With one Java member left. It may have won the last election, so it first gives way."""
    sid = ensemble.leader()
    if isinstance(ensemble[sid], JavaZooKeeper):
        ensemble.kill(sid)
        ensemble.leader()
        ensemble.start(sid)
    assert isinstance(ensemble[ensemble.leader()], Ironkeeper)
    assert [type(each) for each in ensemble.in_role("follower")].count(JavaZooKeeper) == 1
    with leader_dies(ensemble, path):
        yield


@pytest.mark.ours_only
def test_no_broker_restarts_or_loses_its_session(servers, tmp_path):
    ensemble = Ensemble(servers, [JavaZooKeeper] * 3).form()
    with Kafka(ensemble, tmp_path) as kafka:
        kafka.start()
        registrations = kafka.registrations()

        with kafka.traffic(pairs(0)) as topic:

            def work(shift, trouble):
                for task in ROUTINE:
                    task(kafka, trouble)
                reassign(kafka, trouble, topic, pairs(shift))
                elect_a_controller(kafka, trouble)
                kafka.await_messages()

            troubles = {1: nullcontext, 2: partial(our_leader_dies, ensemble), 3: nullcontext}
            for sid, trouble in troubles.items():
                change(ensemble, sid, Ironkeeper)
                work(sid, trouble)
            work(4, partial(leader_dies, ensemble))

        assert kafka.registrations() == registrations
