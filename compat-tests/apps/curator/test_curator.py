"""The invariants are in the Java classes of the same names."""

import pytest

from apps.outage import connect_string, leader_dies
from apps.processes import Driver, java

RECIPES = [
    "Mutex",
    "ReadWriteLock",
    "Semaphore",
    "Latch",
    "Selector",
    "Barrier",
    "Queue",
    "Counter",
    "Cache",
    "Discovery",
]
KILLS = 2
ROUNDS = 10


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipe_keeps_its_invariant(ensemble, tmp_path, recipe):
    with Driver(java("curator", "Contest"), tmp_path / "curator.log") as contest:
        contest.call("start", connect_string(ensemble), recipe)
        spared = set(ensemble.members)
        for _ in range(KILLS):
            spared.discard(ensemble.leader())
            contest.call("awaitRounds", ROUNDS)
            with leader_dies(ensemble, f"/{recipe}"):
                contest.call("awaitRounds", ROUNDS)
        # An election disconnects only the leader's clients, and it may have had none.
        for sid in spared:
            ensemble.kill(sid)
            ensemble.start(sid)
        contest.call("awaitRounds", ROUNDS)
        contest.call("finish")
