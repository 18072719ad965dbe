"""A client of a healthy member notices a change of leader only by one slow request."""

from itertools import cycle, islice

import pytest

from ensemble.agreement import agreed_tree
from ensemble.leader_changes import WAYS, epoch_of, leader_replaced, relayed_link
from ensemble.pipelines import pipelines_on
from harness import Ironkeeper, wait_until
from harness.ensembles import USUAL_TIMING
from harness.marks import long

pytestmark = pytest.mark.ours_only


@pytest.mark.timeout(900)
@pytest.mark.parametrize("changes", [8, long(100)])
def test_clients_of_the_followers_notice_no_change_of_leader(plan, changes):
    ensemble = plan([Ironkeeper] * 3, USUAL_TIMING).form().settle()
    first_epoch = epoch_of(ensemble[3])
    with pipelines_on(*[ensemble[1], ensemble[2]] * 2) as load:
        for way in islice(cycle(WAYS), changes):
            with leader_replaced(ensemble, way):
                load.await_progress()
            load.await_progress()
    assert epoch_of(ensemble[3]) >= first_epoch + changes
    agreed_tree(ensemble)


@pytest.mark.parametrize("way", ["move", "pause"])
def test_a_leader_that_steps_down_and_lives_keeps_its_clients(plan, way):
    ensemble = plan([Ironkeeper] * 3, USUAL_TIMING).form().settle()
    with pipelines_on(ensemble[3], ensemble[1]) as load:
        for _ in range(2):
            epoch = epoch_of(ensemble[1])
            with leader_replaced(ensemble, way):
                assert epoch_of(ensemble[1]) > epoch
            load.await_progress()
    agreed_tree(ensemble)


@pytest.mark.long
def test_an_observer_keeps_its_clients(plan):
    ensemble = plan([Ironkeeper] * 3, USUAL_TIMING, observers=[Ironkeeper]).form().settle()
    with pipelines_on(ensemble[4], ensemble[1]) as load:
        for way in WAYS:
            with leader_replaced(ensemble, way):
                load.await_progress()
    agreed_tree(ensemble)


def test_a_follower_whose_link_breaks_keeps_its_clients_under_the_same_leader(plan):
    ensemble = plan([Ironkeeper] * 3, USUAL_TIMING)
    with relayed_link(ensemble) as link, pipelines_on(ensemble[1], ensemble[2]) as load:
        epoch = epoch_of(ensemble[3])
        for _ in range(3):
            joins = len(ensemble[1].catch_ups())
            with link.outage():
                assert epoch_of(ensemble[2]) == epoch
            wait_until(lambda it=joins: ensemble[1].catch_ups()[it:], "the follower joins again")
            load.await_progress()
        assert epoch_of(ensemble[1]) == epoch
