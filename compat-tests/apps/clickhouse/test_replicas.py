"""Two replicas of a ReplicatedMergeTree.

ClickHouse never resumes a session. A closed connection makes its tables read-only until it has
a new one.
"""

import re
from contextlib import contextmanager

import pytest

from apps.clickhouse.replicas import SESSION_TIMEOUT_SECONDS, TABLE_PATH, Replica
from apps.outage import connect_string, leader_dies
from harness import holds_for, kazoo_session, wait_until
from harness.background import in_background
from harness.maintenance import move_leader
from harness.waiting import POLL_SECONDS

LOST_SESSION = re.compile(r".*(?:session has expired|Session expired|Connection loss).*")
CANNOT_ASSIGN_OPTIMIZE = "Code: 388,"


@pytest.fixture
def replicas(ensemble, tmp_path):
    with Replica("ann", ensemble, tmp_path) as ann, Replica("bob", ensemble, tmp_path) as bob:
        for replica in (ann, bob):
            replica.await_start()
            replica.create_table()
        yield ann, bob


def await_ids(replicas, ids):
    wait_until(lambda: all(each.ids() == list(ids) for each in replicas), "each has every row once")


def merge(replicas):
    """Only the replica that leads the table assigns merges. The other passes the statement on."""

    def assigned():
        try:
            replicas[0].sql("OPTIMIZE TABLE visits FINAL")
        except AssertionError as error:
            # One of ClickHouse's own merges can be in the way.
            assert CANNOT_ASSIGN_OPTIMIZE in str(error)
            return False
        return True

    def merged():
        first, second = (each.parts() for each in replicas)
        return len(first) == 1 and first == second

    wait_until(assigned, "the merge is assigned")
    wait_until(merged, "both have the same single part")


def delete_odd_ids(replicas):
    replicas[1].sql("ALTER TABLE visits DELETE WHERE id % 2 = 1")
    wait_until(
        lambda: all(each.sql("SELECT is_done FROM system.mutations") == ["1"] for each in replicas),
        "the mutation is done",
    )


@contextmanager
def spare_leader_dies(ensemble, replicas, path):
    """As `leader_dies`, with a leader to which no replica is connected. Yields that leader."""
    spare = min(ensemble.members.keys() - {each.member() for each in replicas})
    move_leader(ensemble[spare], "--to", spare)
    with leader_dies(ensemble, path):
        yield ensemble[spare]


@contextmanager
def undisturbed(replica):
    """The replica keeps its session, and its table is never read-only."""
    session = replica.session()

    def watch(ended):
        while not ended.wait(POLL_SECONDS):
            assert replica.is_writable(), f"the table of {replica.name} is read-only"

    with in_background(watch):
        yield
    # These would show a lapse that fell between two looks.
    assert replica.session() == session
    assert replica.count_of("ZooKeeperInit") == 1
    assert not LOST_SESSION.findall(replica.log())


def test_each_replica_fetches_what_the_other_inserts(replicas):
    ann, bob = replicas
    ann.insert(range(100))
    bob.insert(range(100, 200))
    await_ids(replicas, range(200))
    wait_until(
        lambda: all(each.count_of("ReplicatedPartFetches") for each in replicas),
        "each has counted a fetch",
    )


def test_a_repeated_insert_is_dropped_on_either_replica(replicas):
    ann, bob = replicas
    for replica in (ann, ann, bob):
        replica.insert(range(100))
    for replica in replicas:
        replica.sql("SYSTEM SYNC REPLICA visits")
        assert replica.ids() == list(range(100))
        assert replica.count_of("DuplicatedInsertedBlocks") == 1


def test_a_merge_and_a_mutation(replicas):
    for number in range(4):
        replicas[number % 2].insert([number])
    await_ids(replicas, range(4))
    merge(replicas)
    await_ids(replicas, range(4))
    delete_odd_ids(replicas)
    await_ids(replicas, [0, 2])


def test_system_zookeeper_shows_the_tree(ensemble, replicas):
    ann, _ = replicas
    parent = f"{TABLE_PATH}/replicas/ann"
    with kazoo_session(ensemble[ann.member()].address) as client:
        nodes = {name: client.exists(f"{parent}/{name}") for name in client.get_children(parent)}
    assert "is_active" in nodes
    rows = ann.sql(
        f"SELECT name, czxid, ephemeralOwner FROM system.zookeeper WHERE path = '{parent}'"
    )
    expected = [f"{name}\t{stat.czxid}\t{stat.ephemeralOwner}" for name, stat in nodes.items()]
    assert sorted(rows) == sorted(expected)


def test_the_last_drop_removes_the_table_from_the_tree(ensemble, replicas):
    ann, bob = replicas
    ann.insert(range(100))
    await_ids(replicas, range(100))
    with kazoo_session(connect_string(ensemble)) as client:
        ann.sql("DROP TABLE visits")
        client.sync("/")
        assert client.get_children(f"{TABLE_PATH}/replicas") == ["bob"]
        bob.sql("DROP TABLE visits")
        client.sync("/")
        assert not client.exists(TABLE_PATH)


@pytest.mark.ours_only
def test_no_table_is_read_only_when_only_our_leader_dies(ensemble, replicas):
    ann, bob = replicas
    ids = []

    def insert_on_both():
        for replica in replicas:
            ids.append(len(ids))
            replica.insert(ids[-1:])

    with undisturbed(ann), undisturbed(bob):
        with spare_leader_dies(ensemble, replicas, f"{TABLE_PATH}/block_numbers") as leader:
            wait_until(lambda: insert_on_both() or not leader.running, "the leader is dead")
            for _ in range(10):
                insert_on_both()
        await_ids(replicas, ids)
        with spare_leader_dies(ensemble, replicas, f"{TABLE_PATH}/log"):
            merge(replicas)
        with spare_leader_dies(ensemble, replicas, f"{TABLE_PATH}/mutations"):
            delete_odd_ids(replicas)
        # By then a session that had not been carried over would have expired.
        assert holds_for(SESSION_TIMEOUT_SECONDS + 2, ann.is_writable)
    await_ids(replicas, ids[::2])


@pytest.mark.ours_only
def test_a_replica_whose_own_server_was_the_leader_recovers(ensemble, replicas):
    ann, bob = replicas
    ann.insert([0])
    session, sid = ann.session(), ann.member()
    cut_off = [replica for replica in replicas if replica.member() == sid]
    move_leader(ensemble[sid], "--to", sid)
    ensemble.kill(sid)
    wait_until(
        lambda: all(each.count_of("ZooKeeperInit") > 1 and each.is_writable() for each in cut_off),
        "the leader's clients have new sessions",
    )
    assert ann.session() not in (session, None)
    assert LOST_SESSION.search(ann.log())
    # The old session's insert is still known.
    for replica, row in [(ann, 0), (ann, 1), (bob, 2)]:
        replica.insert([row])
    await_ids(replicas, range(3))
