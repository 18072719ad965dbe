"""Kafka does not notice that its ZooKeeper is replaced."""

from contextlib import nullcontext
from functools import partial

import pytest

from apps.kafka.chores import ROUTINE, elect_a_controller, pairs, reassign
from apps.kafka.cluster import Kafka
from apps.outage import leader_dies
from harness import Ensemble, Ironkeeper, JavaZooKeeper
from migration.test_ensembles import change


@pytest.mark.ours_only
def test_no_broker_restarts_or_loses_its_session(servers, tmp_path):
    ensemble = Ensemble(servers, [JavaZooKeeper] * 3).form()
    with Kafka(ensemble, tmp_path) as kafka:
        kafka.start()
        registrations = kafka.registrations()

        with kafka.traffic(pairs(0)) as topic:

            def work(shift, trouble):
                for chore in ROUTINE:
                    chore(kafka, trouble)
                reassign(kafka, trouble, topic, pairs(shift))
                elect_a_controller(kafka, trouble)
                kafka.await_messages()

            for sid in ensemble.members:
                change(ensemble, sid, Ironkeeper)
                work(sid, nullcontext)
            work(4, partial(leader_dies, ensemble))

        assert kafka.registrations() == registrations
