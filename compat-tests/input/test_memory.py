"""Valid requests that would make the server hold far more than its caps allow."""

import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from ensemble.client import create, delete, set_data
from harness import wait_until
from input.target import MIB, frame, offer_to_all
from keeper.client import OptionsClient
from wire.blocks import blocks
from wire.codes import OPEN_ACL, Err, Mode, Op, Perm
from wire.handshake import ConnectRequest
from wire.messages import encode_request, request

LARGE = bytes(1_000_000)
READ_LARGE = request(Op.GET_DATA, "/large", False)
SMALL_WRITE = set_data("/", b"")
RECURSIVE = 1
BUDGET_64 = {"ironkeeper.clientBufferMb": 64}


def frames(*requests):
    return b"".join(frame(encode_request(*each)) for each in enumerate(requests, 1))


def reads_large_node(client, times):
    replies = client.run(*[READ_LARGE] * times)
    return all(reply.fields[0] == LARGE for reply in replies)


@pytest.mark.slice
@pytest.mark.target(settings=BUDGET_64, cap_mib=300)
def test_clients_that_never_read_are_bounded_together(target):
    reader = target.client()
    reader.run(create("/large", LARGE))
    idlers = [target.session_socket() for _ in range(150)]
    offer_to_all(idlers, frames(*[READ_LARGE] * 100))
    assert reads_large_node(reader, 20)
    target.await_connections(64)


@pytest.mark.target(cap_mib=500)
def test_reads_between_writes_are_bounded_together(target):
    """The tree keeps versions for these, so they cannot wait for room."""
    target.client().run(create("/large", LARGE))
    idlers = [target.client() for _ in range(40)]
    for idler in idlers:
        idler.run(*[SMALL_WRITE, request(Op.EXISTS, "/", False)] * 200)
    target.server.pause()
    for idler in idlers:
        idler.send(SMALL_WRITE, *[READ_LARGE] * 60, SMALL_WRITE)
    target.server.resume()
    target.await_connections(2)


@pytest.mark.target(cap_mib=500)
def test_events_that_nobody_takes_are_bounded_together(target):
    path = "/" + "x" * 50_000
    writer, listener = target.client(), target.client()
    writer.run(create(path))
    for client in [listener, *(target.client() for _ in range(40))]:
        client.do(Op.ADD_WATCH, path, 0)
    for _ in range(100):
        writer.run(*[set_data(path, b"")] * 10)
        assert [listener.receive().path for _ in range(10)] == [path] * 10
    target.await_connections(2)


def test_clients_that_read_are_kept_however_small_the_budget(target):
    target.client().run(create("/large", LARGE))

    def work(client):
        client.run(*[set_data("/large", LARGE), READ_LARGE, READ_LARGE] * 2)
        return reads_large_node(client, 5)

    with ThreadPoolExecutor(60) as pool:
        assert all(pool.map(work, [target.client() for _ in range(60)]))


@pytest.mark.target(settings=BUDGET_64)
def test_unfinished_requests_are_bounded_together(target):
    writer = target.client()
    idlers = [target.session_socket() for _ in range(250)]
    offer_to_all(idlers, frames(set_data("/", LARGE))[:-1])
    writer.run(create("/large", LARGE))
    target.await_connections(72)


@pytest.mark.slice
@pytest.mark.target(settings=BUDGET_64)
def test_unfinished_requests_in_compressed_blocks_are_bounded_together(target):
    """Each sender makes a megabyte of a few kilobytes."""
    idlers = [OptionsClient(target.server, False, True) for _ in range(250)]
    offer_to_all([it.socket for it in idlers], blocks(frames(set_data("/", LARGE))[:-1]))
    target.client().run(create("/large", LARGE))
    target.await_connections(30)
    for idler in idlers:
        idler.close()


@pytest.mark.target(settings=BUDGET_64, properties={"jute.maxbuffer": 50_000_000})
def test_a_compressed_request_is_charged_its_own_length(target):
    sent = blocks(frames(set_data("/", random.Random(1).randbytes(100_000))))
    senders = [OptionsClient(target.server, False, True) for _ in range(8)]
    for sender in senders:
        sender.write(sent[:-1])
    target.client().run(create("/large", LARGE * 3))
    for sender in senders:
        with sender:
            sender.write(sent[-1:])
            assert sender.reply().err == Err.OK


@pytest.mark.slice
@pytest.mark.target(settings={"ironkeeper.clientBufferMb": 1})
@pytest.mark.parametrize("per_reply", [1, 8])
def test_a_slow_reader_outlives_its_timeout_and_a_spent_budget(target, per_reply):
    """Its pings wait behind its reads, so only its taking of replies shows that it lives."""
    target.client().run(create("/large", LARGE))
    connection = target.session_socket(ConnectRequest(timeout_ms=2000))
    read = request(Op.MULTI_READ, *[READ_LARGE] * per_reply)
    connection.sendall(frames(create("/alive", mode=Mode.EPHEMERAL), *[read] * 300))
    until = time.monotonic() + 4
    while time.monotonic() < until:
        assert connection.recv(MIB // 16)
        time.sleep(0.03)
    assert target.client().latest("/alive")
    assert "closing" not in target.server.log()


def test_a_few_slow_readers_of_huge_replies_hold_up_no_other(target):
    reader = target.client()
    reader.run(create("/large", LARGE))
    hogs = [target.session_socket() for _ in range(2)]
    for hog in hogs:
        hog.sendall(frames(request(Op.MULTI_READ, *[READ_LARGE] * 10)))
        assert hog.recv(1)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(reads_large_node, reader, 5)
        for _ in range(100):
            assert reading.done() or all(hog.recv(MIB // 16) for hog in hogs)
            wait([reading], 0.03)
        assert reading.done() and reading.result()
    assert "closing" not in target.server.log()


def test_a_short_request_does_not_keep_the_long_one_before_it(target):
    target.client().run(create("/large", LARGE))
    long = request(Op.EXISTS, "/" + "x" * 1_000_000, False)
    for _ in range(3):
        offer_to_all(
            [target.session_socket() for _ in range(200)], frames(long, *[READ_LARGE] * 20)
        )


@pytest.mark.slice
@pytest.mark.target(settings={"ironkeeper.watchLimitMb": 1})
def test_watches_past_the_limit_are_refused(target):
    client, other = target.client(), target.client()
    paths = [f"/{number}{'x' * 100_000}" for number in range(11)]
    other.run(*map(create, paths))
    client.run(*(request(Op.EXISTS, path, True) for path in paths[:10]))
    for op in (Op.EXISTS, Op.GET_DATA, Op.GET_CHILDREN, Op.ADD_WATCH):
        reply = client.ask(op, paths[10], True)
        assert (reply.err, reply.stray) == (Err.QUOTA_EXCEEDED, b"")
    client.do(Op.GET_CHILDREN, paths[0], True)
    other.do(Op.EXISTS, paths[10], True)

    other.run(delete(paths[10]), delete(paths[0]))
    client.do(Op.ADD_WATCH, paths[10], RECURSIVE)
    assert [event.path for event in client.events] == [paths[0]]

    # Client libraries do not look at this reply.
    assert client.ask(Op.SET_WATCHES, 0, [], [paths[0]], []).err == Err.QUOTA_EXCEEDED
    assert client.ends()
    wait_until(lambda: target.metric("watch_count") <= 1, "only the witness watches")


@pytest.mark.slice
def test_a_huge_stats_node_is_not_copied_for_each_operation_of_a_multi(target):
    client = target.client()
    padding = "".join(f",{'k' * 1000}{number}=1" for number in range(900))
    client.run(
        create("/q"),
        create("/zookeeper/quota/q"),
        create("/zookeeper/quota/q/zookeeper_limits", b"count=1000000,bytes=-1"),
        create("/zookeeper/quota/q/zookeeper_stats"),
        set_data("/zookeeper/quota/q/zookeeper_stats", f"count=1,bytes=0{padding}".encode()),
        request(Op.MULTI, *(create(f"/q/{number}") for number in range(1000))),
    )
    assert client.latest("/q").num_children == 1000


@pytest.mark.target(settings=BUDGET_64, cap_mib=300)
def test_long_multis_wait_for_the_writer_thread_as_bytes(target):
    """Decoded, each takes nine times its length."""
    multi = request(Op.MULTI, *[create("/")] * 20_000)
    sent = frames(multi)
    senders = [target.session_socket() for _ in range(60)]
    offer_to_all(senders, sent[:-1])
    offer_to_all(senders, sent[-1:])
    for sender in senders:
        sender.setblocking(True)
        assert sender.recv(1, socket.MSG_PEEK)


@pytest.mark.target(settings={"ironkeeper.cacheSizeMb": 32})
def test_the_acls_of_failed_multis_do_not_accumulate(target):
    client = target.client()
    for number in range(300):
        acl = [*OPEN_ACL, (Perm.READ, "digest", f"{number}:{'x' * 900_000}")]
        failing = request(Op.MULTI, create("/never", acl=acl), delete("/absent"))
        client.send(failing)
        assert [result.err for result in client.reply().fields] == [Err.OK, Err.NO_NODE]
