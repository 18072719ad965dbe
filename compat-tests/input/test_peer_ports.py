"""A server from outside the membership that speaks the protocols, but wrongly.

`ensemble/test_networks.py` covers plain garbage. Every address in a hello is the test's own.
"""

import random
import resource
import socket
from contextlib import suppress
from itertools import count

import pytest

from ensemble.client import create, set_data
from harness import free_port, wait_until
from harness.ports import LOOPBACK
from input.target import drain, frame, offer, offer_to_all
from wire.codes import OPEN_ACL, Err, Mode, Op
from wire.jute import BUFFER, INT, LONG, STRING, record
from wire.messages import encode_body, request

pytestmark = pytest.mark.parametrize("shape", ["follower"])

REQUEST, ACK, NEW_LEADER, FOLLOWER_INFO, UP_TO_DATE = 1, 3, 10, 11, 12
OBSERVER_INFO, LEADER_INFO, ACK_EPOCH = 16, 17, 18
NULL = INT.encode(-1)
STRANGER = 1000
EXTREMES = [-(2**63), -1, 0, 3, 1 << 32, 2**63 - 1]
MAX_PEER_CONNECTIONS = 1024
# The stranger may join. It cannot check keyed passwords, and a change would close connections.
TRUSTED = {"ironkeeper.trustedPeerAddresses": LOOPBACK, "ironkeeper.keyedPasswords": "false"}


def packet(kind, zxid=0, data=None, identities=NULL):
    return record(INT, LONG, BUFFER).encode((kind, zxid, data)) + identities


def learner_info(sid, kind=OBSERVER_INFO, zxid=0):
    return packet(kind, zxid, record(LONG, INT, LONG).encode((sid, 0x10000, 0)))


def receive_packet(incoming):
    header = incoming.read(16)
    assert len(header) == 16, "the leader has closed the link"
    incoming.read(max(int.from_bytes(header[12:], signed=True), 0) + len(NULL))
    return int.from_bytes(header[:4]), int.from_bytes(header[4:12])


def join(target, sid=STRANGER, kind=OBSERVER_INFO):
    """A link on which the leader takes us for a learner that is up to date."""
    connection = target.dial(quorum_port(target))
    with connection.makefile("rb") as incoming:
        connection.sendall(learner_info(sid, kind))
        assert receive_packet(incoming)[0] == LEADER_INFO
        connection.sendall(packet(ACK_EPOCH, 0, INT.encode(0)))
        while (received := receive_packet(incoming))[0] != NEW_LEADER:
            pass
        connection.sendall(packet(ACK, received[1]))
        while receive_packet(incoming)[0] != UP_TO_DATE:
            pass
    return connection


def quorum_port(target, sid=3):
    return target.ensemble.view[sid].endpoints[0]


def hello(sid, port):
    return record(LONG, LONG, STRING).encode((-65536, sid, f"{LOOPBACK}:{port}"))


def notification(state, leader, zxid, round_, epoch, membership=b""):
    layout = record(INT, LONG, LONG, LONG, LONG, INT, BUFFER)
    return frame(layout.encode((state, leader, zxid, round_, epoch, 2, membership)))


def say_and_leave(connection, payload):
    offer(connection, payload)
    with suppress(OSError):
        connection.shutdown(socket.SHUT_WR)
    drain(connection)
    connection.close()


@pytest.mark.slice
@pytest.mark.target(settings=TRUSTED)
def test_any_packet_at_any_stage_costs_at_most_the_link(target):
    rng = random.Random(1)
    stages = [
        lambda: (target.dial(quorum_port(target, 1)), learner_info(STRANGER)),
        lambda: (target.dial(quorum_port(target)), b""),
        lambda: (target.dial(quorum_port(target)), learner_info(STRANGER, FOLLOWER_INFO)),
        lambda: (join(target), b""),
        lambda: (join(target, kind=FOLLOWER_INFO), b""),
    ]
    for stage in stages:
        for kind in (*range(-1, 22), *range(1001, 1005)):
            for data in (None, b"", b"\x7f" * 4, b"\x7f" * 12, b"\x7f" * 40):
                connection, opening = stage()
                say_and_leave(connection, opening + packet(kind, rng.choice(EXTREMES), data))
    assert target.ensemble.leader() == 3


@pytest.mark.target(settings=TRUSTED)
def test_bad_writes_that_a_learner_forwards_change_nothing(target):
    client = target.client(server=target.ensemble[3])
    before, link = client.latest("/"), join(target)
    session = 0x7F << 56

    def forward(opcode, body, identities=NULL):
        data = record(LONG, INT, INT).encode((session, 1, opcode)) + body
        link.sendall(packet(REQUEST, -1, data, identities))

    forward(-10, INT.encode(120_000))
    for sent in [
        create("/a"),
        set_data("/", b"data"),
        request(Op.MULTI, create("/a"), create("/b")),
        request(Op.CREATE_TTL, "/a", b"", OPEN_ACL, Mode.TTL, 1),
    ]:
        body = encode_body(sent)
        for end in range(len(body)):
            forward(sent.op, body[:end])
    for opcode in {*range(-12, 24), *range(99, 109)} - {Op.CLOSE_SESSION}:
        forward(opcode, b"\x7f")
    forward(Op.CREATE, encode_body(create("/a", acl=None)), INT.encode(1) + NULL + NULL)
    forward(Op.CREATE, encode_body(create("/done")))

    wait_until(lambda: client.latest("/done"), "the last write is applied")
    assert [client.ask(Op.EXISTS, path, False).err for path in ("/a", "/b")] == [Err.NO_NODE] * 2
    assert client.latest("/").version == before.version


@pytest.mark.target(settings=TRUSTED | {"syncLimit": 15, "initLimit": 15})
def test_learners_that_fall_silent_are_dropped(target):
    silent = [target.dial(quorum_port(target)) for _ in range(3)]
    silent[1].sendall(learner_info(STRANGER)[:-1])
    silent[2].sendall(learner_info(STRANGER))
    silent.append(join(target, STRANGER + 1))
    silent.append(target.dial(target.ensemble.view[3].endpoints[1]))
    for connection in silent:
        drain(connection)
    assert target.ensemble[3].mntr()["zk_learners"] == "2"


@pytest.mark.target(
    cap_mib=450, settings=TRUSTED | {"syncLimit": 600, "ironkeeper.cacheSizeMb": 32}
)
def test_a_learner_that_never_reads_is_dropped(target):
    join(target)
    client = target.client(server=target.ensemble[3])
    for _ in range(20):
        client.run(*[set_data("/", bytes(1_000_000))] * 10)
    wait_until(lambda: target.ensemble[3].mntr()["zk_learners"] == "2", "it is dropped")


def test_a_strangers_votes_move_nobody(target):
    rng, port = random.Random(1), free_port()
    foreign = f"server.{STRANGER}={LOOPBACK}:{free_port()}:{port}\nversion=7fffffff00000000"
    memberships = [b"", b"\xff\0server.=", b"version=-1", foreign.encode()]
    votes = b"".join(
        notification(rng.randrange(-1, 5), *rng.choices(EXTREMES, k=4), rng.choice(memberships))
        for _ in range(5000)
    )
    for listed in target.ensemble.view.values():
        for sid in (STRANGER, 2**63 - 1, 0, -1, -(2**63)):
            say_and_leave(target.dial(listed.endpoints[1]), hello(sid, port) + votes)
    assert target.ensemble.leader() == 3


@pytest.mark.target(settings={"syncLimit": 25})
@pytest.mark.parametrize("port", ["quorum", "election"])
def test_a_flood_of_unfinished_messages_is_bounded(target, port):
    endpoint = target.ensemble.view[3].endpoints[port == "election"]
    dial_back, ids = free_port(), count(STRANGER)
    flood = [target.dial(endpoint) for _ in range(MAX_PEER_CONNECTIONS + 100)]
    if port == "election":
        for connection in flood:
            offer(connection, hello(next(ids), dial_back))
        claim = INT.encode(500_000)
    else:
        claim = record(INT, LONG, INT).encode((FOLLOWER_INFO, 0, 2_000_000))
    offer_to_all(flood[:500], claim + bytes(499_999))
    target.client().run(create("/meanwhile"))


@pytest.mark.slice
@pytest.mark.target(settings=TRUSTED | {"syncLimit": 600})
@pytest.mark.parametrize("port", ["quorum", "election"])
def test_a_silent_flood_takes_few_descriptors_and_keeps_no_member_out(target, port):
    leader, endpoint = target.ensemble[3], target.ensemble.view[3].endpoints[port == "election"]
    resource.prlimit(leader.pid, resource.RLIMIT_NOFILE, (1024, 1024))
    flood = [target.dial(endpoint) for _ in range(1100)]
    assert drain(flood[-40]) == b""
    target.client(server=leader).run(*[set_data("/", bytes(1_000_000))] * 20)
    if port == "quorum":
        join(target)
    else:
        flood[-1].sendall(hello(STRANGER, free_port()) + notification(0, STRANGER, 0, 1, 1, b""))
        assert flood[-1].recv(1)
    assert int(leader.mntr()["zk_open_file_descriptor_count"]) < 150
