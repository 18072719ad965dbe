"""Observers serve clients but have no vote."""

from ensemble.agreement import assert_replicates
from ensemble.churn import Churn
from ensemble.client import Client, create
from harness import Ironkeeper, free_port, wait_until


def observers_of(server):
    return int(server.mntr().get("zk_synced_observers", 0))


def test_an_observer_follows_each_leader_but_makes_no_quorum(plan, kind, mix):
    ensemble = plan([kind, kind, mix.leader], observers=[mix.learner]).form()
    assert ensemble[4].mode() == "observer"
    assert_replicates(ensemble)

    ensemble.kill(4)
    with Churn(ensemble[1]).running():
        ensemble.start(4)
    assert_replicates(ensemble)

    ensemble.kill(3)
    assert_replicates(ensemble)
    ensemble.kill(1)
    wait_until(ensemble.nobody_serves, "a voter and an observer stop serving")


def test_a_follower_serves_an_observer_and_another_takes_over(plan, kind, mix):
    """Here the mix's leader is the kind of the observer's first master."""
    settings = {"observerMasterPort": free_port()}
    ensemble = plan([kind, mix.leader, kind], settings, observers=[mix.learner])
    assert ensemble.start(2, 3) == 3
    ensemble.start(4)
    assert [observers_of(ensemble[sid]) for sid in (2, 3)] == [1, 0]
    Churn(ensemble[4]).run(20)
    assert_replicates(ensemble)

    ensemble.start(1)
    keeps_clients = set(mix) == {Ironkeeper}
    if keeps_clients:
        ensemble.settle()
    with Client(ensemble[4]) as client:
        ensemble.kill(2)
        assert client.run(create("/kept")) if keeps_clients else client.ends()
    wait_until(lambda: observers_of(ensemble[1]) == 1, "the other follower has the observer")
    assert_replicates(ensemble)
    client.move_to(ensemble[4]).close()
