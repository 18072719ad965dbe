"""Writes whose work grows with the tree: counting for a quota, and ending a large session."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from ensemble.client import Client, create, delete, set_data
from harness import JavaZooKeeper, wait_until
from harness.ports import free_port
from harness.waiting import TIMEOUT_SECONDS
from security.test_audit import EPHEMERAL_DELETION
from wire.codes import OPEN_ACL, Err, Mode, Op
from wire.messages import request

pytestmark = pytest.mark.ours_only

STATS = "/zookeeper/quota/big/zookeeper_stats"
CHILDREN = 5000
ROUNDS = 30
# The most that one transaction deletes, where every member can do otherwise.
MOST_EPHEMERALS = 100_000
# A loaded machine must fit in too.
PATIENT = {"syncLimit": 100}


def fill(client, parent, count, mode=Mode.PERSISTENT):
    client.run(create(parent))
    for start in range(0, count, 1000):
        numbers = range(start, min(start + 1000, count))
        client.run(request(Op.MULTI, *(create(f"{parent}/{n}", b"abc", mode) for n in numbers)))


def count_beside_other_writes(server):
    """Each count keeps its request waiting at the leader, while later ones come the same way."""
    with Client(server) as counter, Client(server) as other, ThreadPoolExecutor() as pool:
        fill(counter, "/big", CHILDREN)
        counter.run(create("/zookeeper/quota/big"), create("/other"))
        writes = [set_data("/other", b""), request(Op.SYNC, "/")] * 10 * ROUNDS
        writing = pool.submit(other.run, *writes)
        counter.run(*[create(STATS, b"count=0,bytes=0"), delete(STATS)] * ROUNDS)
        writing.result()
        return counter.do(Op.CREATE2, STATS, b"count=0", OPEN_ACL, Mode.PERSISTENT)[1]


def assert_usage_everywhere(ensemble):
    for server in ensemble.members.values():
        with Client(server) as client:
            client.latest(STATS)
            usage, _ = client.do(Op.GET_DATA, STATS, False)
            assert usage == f"count={CHILDREN + 1},bytes={3 * CHILDREN}".encode()


def test_every_member_has_a_new_quotas_usage(plan, mix):
    ensemble = plan(mix).form()
    stat = count_beside_other_writes(ensemble[1])
    assert_usage_everywhere(ensemble)
    assert mix.learner is JavaZooKeeper or stat.data_length == len(b"count=0")


def test_a_java_observer_behind_our_follower_gets_its_replies_in_order(plan, kind):
    settings = {"observerMasterPort": free_port()}
    ensemble = plan([kind] * 3, settings, observers=[JavaZooKeeper]).form()
    count_beside_other_writes(ensemble[4])
    assert_usage_everywhere(ensemble)


def transactions_to_end_a_session(ensemble, ephemerals):
    with Client(ensemble[2]) as owner, Client(ensemble[2]) as other:
        fill(owner, "/owned", ephemerals, Mode.EPHEMERAL)
        before = owner.latest("/owned").pzxid
        owner.socket.settimeout(TIMEOUT_SECONDS)
        reply = owner.ask(Op.CLOSE_SESSION)
        assert reply.err == Err.OK
        assert other.do(Op.EXISTS, "/owned", False)[0].num_children == 0
    return reply.zxid - before


@pytest.mark.long
def test_too_many_ephemerals_go_in_slices_and_each_is_audited(plan, kind, tmp_path):
    ensemble, file = plan([kind] * 3, PATIENT), tmp_path / "audit.log"
    ensemble[1].settings |= {"audit.enable": "true", "ironkeeper.auditLogFile": file}
    assert transactions_to_end_a_session(ensemble.form(), MOST_EPHEMERALS + 1) > 90
    wait_until(
        lambda: file.read_text().count(EPHEMERAL_DELETION) == MOST_EPHEMERALS + 1, "all are logged"
    )


@pytest.mark.long
@pytest.mark.parametrize(("has_java", "more"), [(False, 0), (True, 1)])
def test_ephemerals_go_at_once_up_to_the_limit_and_beside_java(plan, kind, has_java, more):
    ensemble = plan([JavaZooKeeper if has_java else kind, kind, kind], PATIENT).form()
    assert transactions_to_end_a_session(ensemble, MOST_EPHEMERALS + more) == 1


def test_an_audit_log_that_hangs_does_not_stop_the_writer_thread(servers, kind, tmp_path):
    pipe, writes = tmp_path / "audit.log", 3000
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDWR), "rb") as lines:
        server = servers.start(kind, {"audit.enable": "true", "ironkeeper.auditLogFile": pipe})
        with Client(server) as client:
            # Their lines are several times what the pipe holds.
            client.run(create("/a"), *[set_data("/a", b"")] * writes)
            assert hex(client.session_id) in server.four_letter_word("dump")
        for line in lines:
            writes -= b"operation=setData" in line
            if not writes:
                break
