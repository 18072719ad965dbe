"""Reads whose cost a client chooses. They go by CPU time and memory, and never by the clock."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmark.processes import cpu_seconds
from ensemble.client import Client, create, delete, set_data
from harness import Ironkeeper
from input.test_sizes import in_multis
from operations.web import command, with_admin
from security.pki import THIS_HOST, Pki, rsa_key
from security.setups import secure_endpoint, start, stores, with_tls
from wire.codes import Change, Err, Op, Perm
from wire.messages import request

pytestmark = pytest.mark.ours_only

LARGE = 1_000_000
# CPU time that is too little to count.
FLOOR_SECONDS = 0.2


def cost(server, work):
    before = cpu_seconds([server.pid])
    work()
    return cpu_seconds([server.pid]) - before


def user_ticks(*tasks):
    """`utime` in proc_pid_stat(5) is the twelfth field after the name."""
    return sum(int((task / "stat").read_text().rpartition(")")[2].split()[11]) for task in tasks)


def share_of_connection_threads(server, work):
    """How much of the work's user time falls on the threads that serve all connections.

    Those threads must write the reply to its socket, and the kernel's time for that varies by host.
    """
    process = Path(f"/proc/{server.pid}")
    tasks = sorted((process / "task").iterdir(), key=lambda task: int(task.name))
    # Tokio's blocking threads have the same name, and start later.
    named = [task for task in tasks if (task / "comm").read_text().startswith("tokio")]
    workers = named[: len(os.sched_getaffinity(server.pid))]

    workers_before, all_before = user_ticks(*workers), user_ticks(process)
    work()
    return (user_ticks(*workers) - workers_before) / (user_ticks(process) - all_before)


@pytest.mark.slice
@pytest.mark.parametrize("entries", [4, 300, 10_000])
def test_many_identities_do_not_multiply_the_cost_of_an_acl(target, entries):
    client = target.client()
    client.run(*(request(Op.AUTH, 0, "digest", b"user%d:secret" % n) for n in range(1500)))
    acl = [(Perm.ALL, "digest", f"user{number}:{'h' * 28}") for number in range(entries)]
    client.run(create("/guarded", acl=acl))

    def read(path, error):
        # Few enough that a check which tries every pair would still end.
        reads = [request(Op.GET_DATA, path, False)] * (200_000 // entries // 2)
        assert {result.err for result in client.do(Op.MULTI_READ, *reads)} == {error}

    absent = cost(target.server, lambda: read("/absent", Err.NO_NODE))
    guarded = cost(target.server, lambda: read("/guarded", Err.NO_AUTH))
    assert guarded < 10 * absent + FLOOR_SECONDS


@pytest.mark.target(settings={"ironkeeper.cacheSizeMb": 8}, cap_mib=300)
def test_the_loads_of_long_multi_reads_are_bounded_together(target):
    """Each used to fetch all of its data at once, before any budget was charged."""
    values = {f"/{number}": bytes([number]) * LARGE for number in range(16)}
    target.client().run(*(create(path, value) for path, value in values.items()))
    reads = [request(Op.GET_DATA, path, False) for path in values]

    def read(client):
        results = client.do(Op.MULTI_READ, *reads)
        return [result.fields[0] for result in results] == list(values.values())

    with ThreadPoolExecutor(24) as pool:
        assert all(pool.map(read, [target.client() for _ in range(24)]))


@pytest.mark.slice
@pytest.mark.parametrize(
    "cache",
    [
        pytest.param("cached"),
        pytest.param("uncached", marks=pytest.mark.target(settings={"ironkeeper.cacheSizeMb": 8})),
    ],
)
def test_a_long_reply_shows_one_state_and_comes_before_later_events(target, cache):
    writer, reader = target.client(), target.client()
    names = [f"{number:05}{'x' * 1000}" for number in range(10_000)]
    writer.run(create("/wide"))
    in_multis(writer, [create(f"/wide/{name}") for name in names], size=500)

    reader.send(request(Op.GET_CHILDREN, "/wide", True))
    # The reply has begun, and the sockets hold only a part of it.
    assert reader.socket.recv(1, socket.MSG_PEEK)
    writer.run(delete(f"/wide/{names[-1]}"), create("/wide/z"), set_data("/wide", b"later"))
    reader.send(request(Op.GET_DATA, "/wide", False))

    assert reader.receive().fields == (names,)
    assert reader.receive().change == Change.CHILDREN
    assert reader.receive().fields[0] == b"later"
    assert reader.do(Op.GET_CHILDREN, "/wide", False) == ([*names[:-1], "z"],)


def test_a_long_report_is_written_out_off_the_connections_threads(servers):
    server = start(with_admin(servers.create(Ironkeeper)))
    with Client(server) as client:
        paths = [f"/{number:05}{chr(1) * 400}" for number in range(20_000)]
        for first in range(0, len(paths), 2000):
            client.do(Op.SET_WATCHES, 0, [], paths[first : first + 2000], [])

        def report():
            # A tick is 10 ms, so the work must take many.
            for _ in range(15):
                assert list(command(server, "wchp")["path_to_session_ids"]) == paths

        assert share_of_connection_threads(server, report) < 1 / 8


def test_tls_handshakes_are_kept_off_the_connections_threads(servers, tmp_path):
    pki = Pki(tmp_path)
    own = stores("ssl", pki, pki.issue("CN=server", THIS_HOST, key=rsa_key(4096)))
    server, client = start(with_tls(servers.create(Ironkeeper), pki, own)), pki.tls(pki.ada)

    def shake_hands():
        for _ in range(200):
            client.wrap_socket(socket.create_connection(secure_endpoint(server))).close()

    assert share_of_connection_threads(server, shake_hands) < 1 / 2
