"""Replication is synchronous, so every row that was acknowledged must survive."""

from contextlib import ExitStack
from itertools import permutations

import pytest

from apps.outage import leader_dies
from apps.patroni.members import SCOPE, TTL_SECONDS, Member, reachable_directory
from harness import holds_for, wait_until

LOCK = f"/service/{SCOPE}/leader"


@pytest.fixture(scope="module")
def members(ensemble, tmp_path_factory):
    """The leader dies as the one that bootstraps stores the settings, before it takes the lock.

    Not at `initialize`: on any ZooKeeper, Patroni is stuck if it loses the reply to that create.
    """
    logs = tmp_path_factory.mktemp("patroni")
    with reachable_directory() as directory, ExitStack() as running:
        members = [Member(name, ensemble, directory, logs) for name in ("ann", "bob")]
        with leader_dies(ensemble, f"/service/{SCOPE}/config"):
            for member in members:
                running.enter_context(member)
            primary, _ = roles(members)
        primary.sql("CREATE TABLE orders (id serial)")
        yield members


def roles(members):
    def primary_and_standby():
        for first, second in permutations(members):
            if first.acts_as("primary") and second.acts_as("synchronous"):
                return first, second

    return wait_until(primary_and_standby, "there are a primary and a synchronous standby")


def order(primary):
    """Adds a row, and returns them all."""
    return primary.sql("INSERT INTO orders DEFAULT VALUES; SELECT id FROM orders ORDER BY id")


def assert_replicates(primary, standby):
    rows = order(primary)
    wait_until(lambda: standby.sql("TABLE orders ORDER BY id") == rows, "the standby has each row")


def test_bootstrap(members):
    assert_replicates(*roles(members))


def test_no_failover_when_only_our_leader_dies(ensemble, members):
    primary, standby = roles(members)
    timeline = primary.timeline()
    leader = ensemble.leader()
    ensemble.kill(leader)

    def undisturbed():
        return order(primary) and primary.acts_as("primary") and not standby.acts_as("primary")

    # By then a session that had not been carried over would have expired.
    assert holds_for(TTL_SECONDS + 5, undisturbed)
    ensemble.start(leader)
    assert primary.timeline() == timeline
    assert_replicates(primary, standby)


def test_switchover(ensemble, members):
    old, new = roles(members)
    rows = order(old)
    with leader_dies(ensemble, LOCK):
        old.patronictl("switchover", "--force", "--candidate", new.name, SCOPE)
        wait_until(lambda: new.acts_as("primary"), "the standby is promoted")
    assert roles(members) == (new, old)
    assert order(new)[:-1] == rows
    assert_replicates(new, old)


def test_failover(ensemble, members):
    old, new = roles(members)
    rows = order(old)
    old.kill()
    assert holds_for(TTL_SECONDS / 2, lambda: not new.acts_as("primary")), "the lock ended too soon"
    with leader_dies(ensemble, LOCK):
        wait_until(lambda: new.acts_as("primary"), "the standby is promoted")
    assert order(new)[:-1] == rows
    old.launch()
    assert roles(members) == (new, old)
    assert_replicates(new, old)
