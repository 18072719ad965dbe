"""Who leads, and what happens when nobody can."""

import pytest

from ensemble.agreement import agreed_tree, assert_replicates
from ensemble.client import Client, create
from harness import JavaZooKeeper, wait_until
from wire.codes import Op
from wire.connection import ClosedError


def test_on_a_cold_start_of_1_and_2_server_2_leads_and_3_joins_it(plan, mix):
    ensemble = plan([mix.learner, mix.leader, mix.bystander])
    assert ensemble.start(1, 2) == 2
    assert ensemble.start(3) == 2
    assert_replicates(ensemble)


def test_when_leader_2_dies_server_1_leads_because_it_is_ahead_of_3(plan, mix):
    ensemble = plan([mix.leader, mix.bystander, mix.learner])
    ensemble.start(1, 2)
    assert ensemble.start(3) == 2
    with Client(ensemble[1]) as client:
        assert_replicates(ensemble)
        ensemble.kill(3)
        client.run(create("/one-ahead"))
    ensemble.kill(2)
    assert ensemble.start(3) == 1
    assert "/one-ahead" in agreed_tree(ensemble)


@pytest.mark.parametrize("survivor", [1, 3], ids=["follower", "leader"])
def test_a_server_without_a_quorum_stops_serving(plan, kind, survivor):
    ensemble = plan([kind] * 3).form()
    with Client(ensemble[survivor]) as client:
        ensemble.kill(*ensemble.members.keys() - {survivor})
        assert client.ends()
    wait_until(ensemble.nobody_serves, "the survivor stops serving")
    assert "not currently serving" in ensemble[survivor].four_letter_word("srvr")
    with pytest.raises(ClosedError):
        Client(ensemble[survivor])
    ensemble.start(2)
    assert_replicates(ensemble)


def test_a_frozen_leader_is_replaced_and_then_follows(plan, kind):
    ensemble = plan([kind] * 3, {"syncLimit": 10}).form()
    ensemble[3].pause()
    successor = ensemble.leader()
    assert_replicates(ensemble)
    ensemble[3].resume()
    assert ensemble.leader() == successor
    assert_replicates(ensemble)


@pytest.mark.ours_only
@pytest.mark.parametrize("through", [4, 5], ids=["follower", "leader"])
def test_a_sync_gets_no_answer_unless_the_leader_reaches_a_quorum(plan, kind, through):
    ensemble = plan([kind] * 5, {"syncLimit": 10}).form()
    with Client(ensemble[through]) as client:
        ensemble[1].pause()
        ensemble[2].pause()
        client.do(Op.SYNC, "/")
        ensemble[3].pause()
        client.do(Op.EXISTS, "/", False)
        with pytest.raises(ClosedError):
            client.ask(Op.SYNC, "/")


@pytest.mark.ours_only
def test_a_java_voter_that_has_been_looking_for_long_is_heard(plan, kind):
    """Our resending once kept Java from resending its better vote, for ever."""
    ensemble = plan([kind, JavaZooKeeper, kind])
    ensemble[2].settings["syncLimit"] = 10
    ensemble.form()
    ensemble[3].pause()
    wait_until(lambda: not ensemble[1].mode(), "our follower notices too")
    ensemble.kill(3)
    assert ensemble.leader() == 2
