"""Malformed, slow and countless connections."""

import random
import resource
import socket
import time
from contextlib import suppress

import pytest

from ensemble.client import LONG_SESSION, create, delete, set_data
from harness import wait_until
from input.target import drain, frame, offer
from wire.codes import ANY_VERSION, OPEN_ACL, Err, KeeperOp, Mode, Op
from wire.connection import ClosedError
from wire.handshake import ConnectRequest
from wire.jute import INT
from wire.messages import encode_body, encode_request, request

BOTH = pytest.mark.parametrize("shape", ["standalone", "follower"])
MAX_FRAME = 1_048_575
WRONG_LENGTHS = [-(2**31), -2, MAX_FRAME + 1, 2**31 - 1]
PING = frame(encode_request(-2, request(Op.PING)))

WRITES = [
    create("/t/a", b"data"),
    request(Op.CREATE2, "/t/b", b"", OPEN_ACL, Mode.EPHEMERAL),
    create("/t/c", mode=Mode.CONTAINER),
    request(Op.CREATE_TTL, "/t/d", b"", OPEN_ACL, Mode.TTL, 1000),
    set_data("/t", b"data"),
    delete("/t/a"),
    request(Op.SET_ACL, "/t/b", OPEN_ACL, ANY_VERSION),
    request(Op.MULTI, create("/t/e"), request(Op.CHECK, "/t", 0), delete("/t/e")),
    request(Op.RECONFIG, "", "9", None, -1),
]
READS = [
    *(request(op, "/t", True) for op in (Op.EXISTS, Op.GET_DATA, Op.GET_CHILDREN2)),
    *(request(op, "/t") for op in (Op.GET_ACL, Op.SYNC, Op.GET_ALL_CHILDREN_NUMBER)),
    *(request(op, "/t", 1) for op in (Op.ADD_WATCH, Op.CHECK_WATCHES, Op.REMOVE_WATCHES)),
    request(Op.GET_EPHEMERALS, "/t"),
    request(Op.MULTI_READ, request(Op.GET_DATA, "/t", False), request(Op.GET_CHILDREN, "/", False)),
    request(Op.SET_WATCHES2, 0, ["/t"], ["/u"], ["/t"], ["/t"], ["/t"]),
]


def with_body(sent, body):
    return sent._replace(bytes_cut=len(encode_body(sent)), padding=body)


@pytest.mark.slice
def test_a_wrong_frame_length_closes_the_connection_at_once(target):
    for length in [*WRONG_LENGTHS, -1, 0, 7]:
        claim = INT.encode(length) + bytes(7)
        stranger, session = target.dial(), target.session_socket()
        offer(stranger, claim)
        offer(session, PING + claim + PING)
        assert drain(stranger) == b""
        assert len(drain(session)) == 20, "only the first ping is answered"


@pytest.mark.slice
def test_a_malformed_handshake_opens_no_session(target):
    hello, sessions = ConnectRequest(read_only=None).encode(), target.metric("global_sessions")
    cut = [hello[:end] for end in range(len(hello))]
    lying = [hello[:24] + INT.encode(length) + bytes(16) for length in [*WRONG_LENGTHS, 17]]
    for payload in [*cut, *lying, hello + bytes(4096)]:
        connection = target.dial()
        offer(connection, frame(payload))
        assert drain(connection) == b"", payload
    assert target.metric("global_sessions") == sessions


@pytest.fixture
def client(target):
    client = target.client()
    client.run(create("/t"))
    return client


@pytest.mark.slice
@BOTH
def test_every_truncated_body_is_refused_in_its_turn(client):
    before = client.latest("/t")
    for sent in WRITES + READS:
        cuts = [sent._replace(bytes_cut=count + 1) for count in range(len(encode_body(sent)))]
        client.send(*cuts, request(Op.PING))
        assert {client.reply().err for _ in cuts} == {Err.MARSHALLING}, sent
        assert client.reply().err == Err.OK
    assert client.latest("/t") == before


@pytest.mark.slice
@BOTH
def test_a_wrong_number_anywhere_in_a_body_gets_an_answer(client):
    """Among them is every length, count, mode and opcode of a multi."""
    errors = set()
    for sent in WRITES + READS:
        body = encode_body(sent)
        variants = [
            with_body(sent, body[:start] + INT.encode(number) + body[start + 4 :])
            for start in range(len(body) - 3)
            for number in [*WRONG_LENGTHS, -1, 0, Op.MULTI]
        ]
        first_xid = client.last_xid + 1
        client.send(*variants)
        replies = [client.reply() for _ in variants]
        assert [reply.xid for reply in replies] == list(range(first_xid, client.last_xid + 1))
        errors |= {reply.err for reply in replies}
    assert {Err.OK, Err.MARSHALLING, Err.BAD_ARGUMENTS, Err.INVALID_ACL} <= errors


@BOTH
def test_random_bodies_cost_at_most_their_connection(target):
    rng, client, answered = random.Random(1), target.client(), 0
    opcodes = [op for op in [*Op, *KeeperOp] if op != Op.CLOSE_SESSION]
    for _ in range(2000):
        body = bytes(rng.choices([0, 0, 0, 0, 1, 2, 0x2F, 0x7F, 0xFF], k=rng.randrange(40)))
        try:
            client.send_frames(INT.encode(1) + INT.encode(rng.choice(opcodes)) + body)
            client.receive_frame()
            answered += 1
        except ClosedError:
            client.close()
            client = target.client(client.granted.resume())
            assert client.session_id
    assert answered > 1500


@pytest.mark.slice
@BOTH
def test_an_unknown_opcode_is_refused_and_spares_the_session(target):
    client = target.client()
    client.run(create("/kept", mode=Mode.EPHEMERAL))
    for opcode in [-(2**31), -12, -10, -1, 0, 10, Op.CHECK, 23, 99, 108, 2**31 - 1]:
        client.send(request(opcode, "/", 0) if opcode == Op.CHECK else request(opcode))
        assert client.reply().err == Err.UNIMPLEMENTED, opcode
        assert client.ends()
        client = target.client(client.granted.resume())
    assert client.latest("/kept")


@pytest.mark.target(properties={"zookeeper.nio.sessionlessCnxnTimeout": 1000})
def test_a_trickle_keeps_neither_a_handshake_nor_a_session_open(target):
    trickles = [target.dial(), target.session_socket(ConnectRequest(1000))]
    for connection in trickles:
        connection.sendall(INT.encode(4000))
        connection.setblocking(False)

    def is_closed(connection):
        offer(connection, b"\0")
        with suppress(BlockingIOError):
            return drain(connection) == b""

    wait_until(lambda: all([is_closed(each) for each in trickles]), "both are closed", 20)


def test_requests_may_come_a_byte_at_a_time(target):
    connection = target.dial()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    requests = [create("/slow"), request(Op.CLOSE_SESSION)]
    payloads = [LONG_SESSION.encode(), *(encode_request(1, each) for each in requests)]
    for byte in b"".join(map(frame, payloads)):
        connection.sendall(bytes([byte]))
        time.sleep(0.002)
    assert b"/slow" in drain(connection)


@BOTH
@pytest.mark.target(properties={"zookeeper.nio.sessionlessCnxnTimeout": 3000})
def test_a_flood_of_silent_connections_is_dropped(target):
    flood = [target.dial() for _ in range(3000)]
    for connection in flood[::2]:
        offer(connection, INT.encode(4000) + bytes(3999))
    target.client().run(create("/meanwhile"))
    assert all(drain(connection) == b"" for connection in flood)


@BOTH
def test_a_flood_of_abandoned_sessions_leaves_nothing_behind(target):
    leader = target.servers[-1]
    for _ in range(3000):
        with socket.create_connection(target.server.endpoint) as connection:
            connection.sendall(frame(ConnectRequest(400).encode()) + PING)
    target.client().run(create("/meanwhile"))
    sessions = len(target.servers) + 1
    wait_until(lambda: int(leader.mntr()["zk_global_sessions"]) == sessions, "they have expired")
    target.await_connections(1)


def test_a_flood_leaves_the_server_descriptors_for_its_files(target):
    client = target.client()
    client.run(create("/large", bytes(1_000_000)))
    resource.prlimit(target.server.pid, resource.RLIMIT_NOFILE, (1024, 1024))
    flood = [target.dial() for _ in range(1200)]
    wait_until(lambda: "open files" in target.server.log(), "the server complains")
    # Enough for new log segments and for the tree's files.
    client.run(*[set_data("/large", bytes(1_000_000))] * 80)
    for connection in flood:
        connection.close()
    wait_until(target.server.mode, "there is room again")
    target.await_connections(1)
