"""`ironkeeper move-leader`, and a leader that is told to stop."""

import os
import time

import pytest

from ensemble.client import Client, create
from ensemble.leader_changes import epoch_of_a_write, nothing_changes
from harness import Ironkeeper, JavaZooKeeper
from harness.ensembles import USUAL_TIMING
from harness.maintenance import AS_NOBODY, move_leader, refusal
from harness.marks import long

pytestmark = pytest.mark.ours_only

NO_HAND_OVER = "stopping without a hand-over"


def test_any_member_can_move_the_leader(plan):
    ensemble = plan([Ironkeeper] * 3, observers=[Ironkeeper]).form().settle()
    # The old leader, the successor, another follower and an observer.
    for asked, successor in [(3, 1), (2, 2), (1, 3), (4, 2)]:
        assert move_leader(ensemble[asked], "--to", successor) == f"Server {successor} leads.\n"
        assert ensemble[successor].mode() == "leader"
        assert ensemble.leader() == successor


def test_a_move_to_the_present_leader_changes_nothing(plan):
    ensemble = plan([Ironkeeper] * 3).form().settle()
    with nothing_changes(ensemble):
        assert move_leader(ensemble[1], "--to", 3) == "Server 3 leads.\n"


@pytest.mark.parametrize(("down", "successor"), [(1, 2), (2, 1)])
def test_without_a_name_the_successor_is_a_follower_that_is_up(plan, down, successor):
    ensemble = plan([Ironkeeper] * 3).form().settle()
    ensemble.kill(down)
    assert move_leader(ensemble[3]) == f"Server {successor} leads.\n"
    assert ensemble.leader() == successor


def test_an_observer_or_a_stranger_cannot_lead(plan):
    ensemble = plan([Ironkeeper] * 3, observers=[Ironkeeper]).form().settle()
    with nothing_changes(ensemble):
        for successor in 4, 9:
            assert "cannot lead" in refusal(ensemble[1], "move-leader", "--to", successor)


@pytest.mark.parametrize("fault", [Ironkeeper.kill, Ironkeeper.pause], ids=["down", "paused"])
def test_an_heir_that_has_not_caught_up_is_refused(plan, fault):
    ensemble = plan([Ironkeeper] * 3, USUAL_TIMING).form().settle()
    with nothing_changes(ensemble, 2, 3):
        fault(ensemble[1])
        assert "has not caught up" in refusal(ensemble[2], "move-leader", "--to", 1)


@pytest.mark.parametrize(
    "kinds",
    [[JavaZooKeeper, Ironkeeper, Ironkeeper], long([Ironkeeper, Ironkeeper, JavaZooKeeper])],
    ids=["java follows", "java leads"],
)
def test_a_java_member_prevents_a_move(plan, kinds):
    ensemble = plan(kinds).form()
    with nothing_changes(ensemble):
        for options in [], ["--to", 2]:
            assert "is Java or an older release" in refusal(ensemble[2], "move-leader", *options)


def test_a_member_without_a_leader_or_a_process_says_so(plan):
    ensemble = plan([Ironkeeper] * 3).form().settle()
    ensemble.kill(2, 3)
    assert "has no leader" in refusal(ensemble[1], "move-leader")
    for subcommand in "move-leader", "drain":
        assert "is not running" in refusal(ensemble[2], subcommand)


def test_a_standalone_server_has_no_leader_to_move(servers):
    server = servers.start(Ironkeeper)
    with Client(server) as client:
        assert "is standalone" in refusal(server, "move-leader")
        client.run(create("/still-served"))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_can_neither_move_nor_drain(plan):
    ensemble = plan([Ironkeeper] * 3).form().settle()
    with nothing_changes(ensemble):
        for subcommand in "move-leader", "drain":
            assert "only the server's user" in refusal(ensemble[3], subcommand, wrapper=AS_NOBODY)


def test_a_leader_that_is_stopped_hands_over(plan):
    ensemble = plan([Ironkeeper] * 3).form().settle()
    with Client(ensemble[1]) as client:
        epoch = epoch_of_a_write(client)
        assert ensemble[3].stop() == 0
        assert epoch_of_a_write(client) > epoch
    assert NO_HAND_OVER not in ensemble[3].log()


@pytest.mark.long
def test_a_leader_that_cannot_hand_over_still_stops_within_seconds(plan):
    ensemble = plan([Ironkeeper] * 3, {"syncLimit": 300}).form().settle()
    with Client(ensemble[3]) as client:
        ensemble[1].pause()
        ensemble[2].pause()
        client.send(create("/uncommitted"))
        began = time.monotonic()
        assert ensemble[3].stop() == 0
        assert time.monotonic() - began < 7
    assert NO_HAND_OVER in ensemble[3].log()
