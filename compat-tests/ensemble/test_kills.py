"""No acknowledged write and no session is lost while members are killed under load."""

import random

import pytest

from ensemble.agreement import agreed_tree
from harness import JavaZooKeeper
from harness.writers import under_load, writers_on


def kill_in_turns(ensemble, rounds):
    """Kills as many as the ensemble can spare, with the leader among them every other time."""
    generator = random.Random(1)
    spare = len(ensemble.members) // 2
    addresses = [server.address for server in ensemble.members.values()]
    with writers_on(addresses, count=6) as writers:
        for turn in range(rounds):
            leader = ensemble.leader()
            victims = generator.sample(sorted(ensemble.members.keys() - {leader}), spare)
            if turn % 2 == 0:
                victims[0] = leader
            with under_load(writers, steps=generator.randint(1, 100)):
                ensemble.kill(*victims)
                ensemble.leader()
            with under_load(writers, steps=generator.randint(1, 50)):
                ensemble.start(*victims)
        tree = agreed_tree(ensemble)
        for writer in writers:
            assert tree[writer.root].stat.version == writer.acknowledged


@pytest.mark.parametrize("size", [3, 5])
def test_leaders_and_followers_are_killed(plan, kind, size):
    kill_in_turns(plan([kind] * size).form(), rounds=6)


@pytest.mark.ours_only
def test_leaders_and_followers_of_a_mixed_ensemble_are_killed(plan, kind):
    kill_in_turns(plan([kind, kind, JavaZooKeeper]).form(), rounds=4)


def test_all_members_are_killed_at_once(plan, kind):
    ensemble = plan([kind] * 3).form()
    with writers_on([server.address for server in ensemble.members.values()]) as writers:
        for _ in range(3):
            with under_load(writers, steps=50):
                leader = ensemble.leader()
                for server in ensemble.members.values():
                    server.pause()
                ensemble.kill(*ensemble.members)
                # The followers alone must hold all that was acknowledged.
                ensemble.start(*ensemble.members.keys() - {leader})
            ensemble.start(leader)
        agreed_tree(ensemble)
