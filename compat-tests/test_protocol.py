"""What random programs cannot reach: clocks, limits, and races between connections."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from harness import Ironkeeper, wait_until
from wire.codes import ANY_VERSION, OPEN_ACL, Change, Err, Mode, Op, Perm
from wire.connection import ClosedError, Connection
from wire.handshake import EXPIRED, ConnectRequest, password_of
from wire.messages import Event, encode_request, request

TICK_MS = 100
MIN_TIMEOUT_MS = 2 * TICK_MS
MAX_TIMEOUT_MS = 60_000
SHORT_TIMEOUT_MS = 1500
SILENCE_MS = 1000
LATENESS_S = 2
MAX_FRAME = 1_048_575
OUTSTANDING_LIMIT = 50

SETTINGS = {"tickTime": TICK_MS, "maxSessionTimeout": MAX_TIMEOUT_MS}
PROPERTIES = {
    "zookeeper.enforceQuota": "true",
    "zookeeper.extendedTypesEnabled": "true",
    "zookeeper.forceSync": "no",
    "zookeeper.globalOutstandingLimit": OUTSTANDING_LIMIT,
    "znode.container.checkIntervalMs": TICK_MS,
}


@pytest.fixture(scope="module")
def server(module_servers, kind):
    return module_servers.start(kind, SETTINGS, PROPERTIES)


@pytest.fixture
def dial():
    """Opens connections that end with the test."""
    with ExitStack() as stack:
        yield lambda server: stack.enter_context(Connection((server.host, server.port)))


@pytest.fixture
def connect(dial):
    """Opens connections that have a new session."""

    def connect(server):
        connection = dial(server)
        connection.handshake(ConnectRequest())
        return connection

    return connect


@pytest.fixture
def client(server, connect):
    return connect(server)


def create(path, mode=Mode.PERSISTENT, data=b""):
    return request(Op.CREATE, path, data, OPEN_ACL, mode)


def set_data(path, data):
    return request(Op.SET_DATA, path, data, ANY_VERSION)


def pipeline(client, *requests):
    client.send(*requests)
    return [client.reply() for _ in requests]


def errors(client, *requests):
    return [reply.err for reply in pipeline(client, *requests)]


def make(client, path, mode=Mode.PERSISTENT, data=b""):
    client.do(Op.CREATE, path, data, OPEN_ACL, mode)


def exists(client, path):
    return client.ask(Op.EXISTS, path, False).err == Err.OK


def next_event(client):
    event = client.events.pop(0) if client.events else client.receive()
    return event.change, event.path


def assert_elapsed(start, milliseconds):
    # Servers round their clocks to milliseconds.
    assert milliseconds / 1000 - 0.01 <= time.monotonic() - start < milliseconds / 1000 + LATENESS_S


class TestHandshake:
    @pytest.mark.parametrize(
        ("asked", "granted"),
        [
            (-1, MIN_TIMEOUT_MS),
            (0, MIN_TIMEOUT_MS),
            (MIN_TIMEOUT_MS - 1, MIN_TIMEOUT_MS),
            (12_345, 12_345),
            (MAX_TIMEOUT_MS + 1, MAX_TIMEOUT_MS),
        ],
    )
    def test_the_timeout_is_clamped(self, server, dial, asked, granted):
        assert dial(server).handshake(ConnectRequest(asked)).timeout_ms == granted

    def test_a_resume_negotiates_the_timeout_afresh(self, server, dial):
        first = dial(server).handshake(ConnectRequest(10_000))
        again = dial(server).handshake(first.resume()._replace(timeout_ms=20_000))
        assert again == first._replace(timeout_ms=20_000)

    @pytest.mark.parametrize(("sent", "returned"), [(None, b""), (False, b"\0"), (True, b"\0")])
    def test_the_read_only_byte_comes_back_only_if_sent(self, server, dial, sent, returned):
        assert dial(server).handshake(ConnectRequest(read_only=sent)).read_only_byte == returned

    @pytest.mark.parametrize("password", [None, b""])
    def test_a_new_session_needs_no_password(self, server, dial, password):
        granted = dial(server).handshake(ConnectRequest(password=password))
        assert len(granted.password) == 16 and dial(server).handshake(granted.resume()) == granted

    def test_a_client_that_is_ahead_gets_a_bare_close(self, server, dial, client):
        zxid = client.ask(Op.PING).zxid
        assert dial(server).handshake(ConnectRequest(last_zxid=zxid)) != EXPIRED
        with pytest.raises(ClosedError):
            dial(server).handshake(ConnectRequest(last_zxid=zxid + 1000))

    def test_a_resume_closes_the_old_connection(self, server, dial):
        old, new = dial(server), dial(server)
        granted = old.handshake(ConnectRequest())
        assert new.handshake(granted.resume()) == granted
        assert old.ends()
        new.do(Op.PING)

    def test_an_unknown_session_is_reported_as_expired(self, server, dial):
        connection = dial(server)
        assert (
            connection.handshake(ConnectRequest(session_id=7, password=password_of(7))) == EXPIRED
        )
        assert connection.ends()


class TestExpiry:
    def test_a_silent_session_expires_with_its_ephemerals(self, server, dial, client):
        owner = dial(server)
        granted = owner.handshake(ConnectRequest(SHORT_TIMEOUT_MS))
        make(owner, "/expiry")
        make(owner, "/expiry/owned", Mode.EPHEMERAL)
        client.do(Op.EXISTS, "/expiry/owned", True)
        client.do(Op.GET_CHILDREN, "/expiry", True)
        last_heard = time.monotonic()
        owner.do(Op.PING)

        assert next_event(client) == (Change.DELETED, "/expiry/owned")
        assert_elapsed(last_heard, SHORT_TIMEOUT_MS)
        assert next_event(client) == (Change.CHILDREN, "/expiry")
        assert owner.ends()
        assert dial(server).handshake(granted.resume()) == EXPIRED

    def test_pings_keep_a_session_alive(self, server, dial):
        owner = dial(server)
        owner.handshake(ConnectRequest(SHORT_TIMEOUT_MS))
        make(owner, "/pinged", Mode.EPHEMERAL)
        for _ in range(15):
            time.sleep(SHORT_TIMEOUT_MS / 10_000)
            owner.do(Op.PING)
        assert exists(owner, "/pinged")

    def test_sessions_survive_a_restart_and_expire_after_it(self, servers, kind, dial):
        server = servers.start(kind, SETTINGS)
        returning, vanishing = dial(server), dial(server)
        kept = returning.handshake(ConnectRequest())
        lost = vanishing.handshake(ConnectRequest(2 * SHORT_TIMEOUT_MS))
        make(returning, "/kept", Mode.EPHEMERAL)
        make(vanishing, "/lost", Mode.EPHEMERAL)

        server.kill()
        restarted = time.monotonic()
        returning = dial(server.start())
        assert returning.handshake(kept.resume()) == kept
        returning.do(Op.EXISTS, "/lost", True)

        assert next_event(returning) == (Change.DELETED, "/lost")
        assert time.monotonic() - restarted >= lost.timeout_ms / 1000
        assert dial(server).handshake(lost.resume()) == EXPIRED
        assert returning.do(Op.GET_EPHEMERALS, "/") == (["/kept"],)


class TestReaper:
    @staticmethod
    def await_a_round(client):
        """Two reapings in a row, of which the second began after this call."""
        for _ in range(2):
            client.do(Op.CREATE_TTL, "/bait", b"", OPEN_ACL, Mode.TTL, 1)
            wait_until(lambda: not exists(client, "/bait"), "a TTL node is reaped")

    def test_a_container_goes_once_it_has_been_emptied(self, client):
        for path in ["/unused", "/occupied", "/emptied"]:
            client.do(Op.CREATE_CONTAINER, path, b"", OPEN_ACL, Mode.CONTAINER)
        make(client, "/not-a-container", Mode.CONTAINER)
        for path in ["/occupied/a", "/emptied/a", "/not-a-container/a"]:
            make(client, path)
        client.do(Op.EXISTS, "/emptied", True)
        for path in ["/emptied/a", "/not-a-container/a"]:
            client.do(Op.DELETE, path, ANY_VERSION)

        assert next_event(client) == (Change.DELETED, "/emptied")
        self.await_a_round(client)
        assert all(exists(client, path) for path in ["/unused", "/occupied", "/not-a-container"])

    def test_a_ttl_runs_from_the_last_change(self, client):
        client.do(Op.CREATE_TTL, "/ttl", b"", OPEN_ACL, Mode.TTL, SHORT_TIMEOUT_MS)
        self.await_a_round(client)
        changed = time.monotonic()
        client.do(Op.SET_DATA, "/ttl", b"", ANY_VERSION)
        client.do(Op.EXISTS, "/ttl", True)
        assert next_event(client) == (Change.DELETED, "/ttl")
        assert_elapsed(changed, SHORT_TIMEOUT_MS)

    def test_a_ttl_node_waits_for_its_children(self, client):
        parent = request(Op.CREATE_TTL, "/parent", b"", OPEN_ACL, Mode.TTL, 1)
        client.do(Op.MULTI, parent, create("/parent/a"))
        self.await_a_round(client)
        client.do(Op.EXISTS, "/parent", True)
        client.do(Op.DELETE, "/parent/a", ANY_VERSION)
        assert next_event(client) == (Change.DELETED, "/parent")


class TestLimits:
    def test_the_frame_limit_is_inclusive_and_spares_the_session(self, server, dial):
        client = dial(server)
        granted = client.handshake(ConnectRequest())
        make(client, "/frame")
        largest = bytes(MAX_FRAME - len(encode_request(1, set_data("/frame", b""))))
        assert errors(client, set_data("/frame", largest)) == [Err.OK]
        with pytest.raises(ClosedError):
            pipeline(client, set_data("/frame", largest + b"!"))

        client = dial(server)
        assert client.handshake(granted.resume()) == granted
        assert client.do(Op.GET_DATA, "/frame", False)[0] == largest

    def test_a_multi_read_is_limited_in_reads_and_in_bytes(self, servers, kind, connect):
        limits = {"zookeeper.multiRead.maxOps": 3, "zookeeper.multiRead.maxResponseBytes": 107}
        client = connect(servers.start(kind, {}, limits))
        make(client, "/a", data=bytes(100))
        make(client, "/a/one", data=b"1")
        data, one, missing = (request(Op.GET_DATA, it, False) for it in ["/a", "/a/one", "/b"])
        names = request(Op.GET_CHILDREN, "/a", False)
        within = [[missing] * 3, [data, names, missing]]
        beyond = [[missing] * 4, [data, names, one]]
        multis = [request(Op.MULTI_READ, *reads) for reads in within + beyond]
        assert errors(client, *multis) == [Err.OK] * 2 + [Err.BAD_ARGUMENTS] * 2

    def test_a_multi_read_returns_at_most_64_mib_by_default(self, client):
        make(client, "/half", data=bytes(2**19))
        reads = [request(Op.GET_DATA, "/half", False)] * 129
        assert client.ask(Op.MULTI_READ, *reads).err == Err.BAD_ARGUMENTS
        assert client.ask(Op.MULTI_READ, *reads[1:]).err == Err.OK

    def test_a_frame_too_short_for_a_header_closes_the_connection(self, client):
        client.send_frames(bytes(7))
        assert client.ends()

    @pytest.mark.parametrize(
        ("settings", "properties"), [({"maxClientCnxns": 3}, {}), ({}, {"zookeeper.maxCnxns": 3})]
    )
    def test_connections_are_limited(self, servers, kind, dial, settings, properties):
        server = servers.start(kind, settings, properties)

        def admitted():
            with suppress(ClosedError, ConnectionError):
                connection = dial(server)
                connection.handshake(ConnectRequest())
                return connection

        held = [wait_until(admitted, "there is room") for _ in range(3)]
        if properties and kind is not Ironkeeper:
            admitted()  # Java can let one connection more than maxCnxns in.
        assert not admitted()
        held.pop().close()
        wait_until(admitted, "there is room again").do(Op.PING)

    def test_a_socket_without_a_handshake_is_dropped(self, servers, kind, dial, connect):
        server = servers.start(kind, {}, {"zookeeper.nio.sessionlessCnxnTimeout": SILENCE_MS})
        client = connect(server)
        dialled = time.monotonic()
        assert dial(server).ends()
        assert_elapsed(dialled, SILENCE_MS)
        client.do(Op.PING)


class TestRefusals:
    def test_delete_container_closes_the_connection_without_a_reply(self, client):
        with pytest.raises(ClosedError):
            client.ask(20)

    def test_a_pending_acl_binds_the_writes_behind_it(self, client):
        make(client, "/sealed")
        seal = request(Op.SET_ACL, "/sealed", [(Perm.READ, "world", "anyone")], ANY_VERSION)
        assert errors(client, seal, set_data("/sealed", b"")) == [Err.OK, Err.NO_AUTH]

    @pytest.mark.parametrize("leaf", ["zookeeper_limits", "zookeeper_stats"])
    def test_a_quota_needs_a_path_and_well_formed_text(self, client, leaf):
        make(client, f"/zookeeper/quota/for-{leaf}")
        node = f"/zookeeper/quota/for-{leaf}/{leaf}"
        refused = [create(f"/zookeeper/quota/{leaf}", data=b"count=1"), create(node, data=None)]
        assert errors(client, *refused) == [Err.BAD_ARGUMENTS] * 2
        make(client, node, data=b"count=1")
        assert errors(client, set_data(node, b"count=few")) == [Err.BAD_ARGUMENTS]


@pytest.fixture(scope="module", params=[None, 0], ids=["default cache", "no cache"])
def busy_server(request, module_servers, kind):
    return module_servers.start(kind, {"ironkeeper.cacheSizeMb": request.param})


class TestOrder:
    def test_a_deep_pipeline_stays_in_order(self, client):
        make(client, "/deep")
        depth = 40 * OUTSTANDING_LIMIT
        first_xid = client.last_xid + 1
        replies = pipeline(client, *[create("/deep/", Mode.PERSISTENT_SEQUENTIAL)] * depth)
        assert [(reply.xid, *reply.fields) for reply in replies] == [
            (first_xid + index, f"/deep/{index:010}") for index in range(depth)
        ]

    def test_each_read_sees_exactly_the_writes_before_it(self, busy_server, connect):
        client = connect(busy_server)
        make(client, "/mixed")
        requests, expected_versions, version = [], [], 0
        for turn in range(300):
            writes, reads = turn % 4, turn % 3
            requests += [set_data("/mixed", bytes(turn))] * writes
            requests += [request(Op.GET_DATA, "/mixed", False)] * reads
            expected_versions += range(version + 1, version + writes + 1)
            version += writes
            expected_versions += [version] * reads
        replies = pipeline(client, *requests)
        assert [reply.fields[-1].version for reply in replies] == expected_versions

    def test_an_event_lies_between_its_watch_and_any_sight_of_its_change(
        self, busy_server, connect
    ):
        watchers = [connect(busy_server) for _ in range(2)]
        writers = [connect(busy_server) for _ in range(2)]
        make(writers[0], "/raced")

        def write(client):
            while not all(watch.done() for watch in watches):
                pipeline(client, *[set_data("/raced", bytes(300))] * 2)

        with ThreadPoolExecutor(4) as pool:
            watches = [pool.submit(self.check_events, each, "/raced", 400) for each in watchers]
            for task in watches + [pool.submit(write, each) for each in writers]:
                task.result()

    @staticmethod
    def check_events(client, path, wanted_events):
        """Only the first of each batch of reads sets the watch, and only when none is set."""
        watched_zxid, event_zxid = None, 0
        deadline = time.monotonic() + 60
        while wanted_events > 0:
            assert time.monotonic() < deadline
            watch_flags = [watched_zxid is None, False, False]
            client.send(*[request(Op.GET_DATA, path, flag) for flag in watch_flags])
            while watch_flags:
                message = client.receive()
                if isinstance(message, Event):
                    assert watched_zxid is not None, "an event overtook the reply that set it"
                    assert message.zxid > watched_zxid
                    watched_zxid, event_zxid = None, message.zxid
                    wanted_events -= 1
                    continue
                mzxid = message.fields[-1].mzxid
                assert mzxid >= event_zxid, "a reply is older than the event before it"
                if watch_flags.pop(0):
                    watched_zxid = mzxid
                assert watched_zxid in (None, mzxid), "a reply showed a change before its event"


def resident_mib(server):
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{server.pid}/status").read_text().splitlines()
    )
    return int(status["VmRSS"].split()[0]) / 1024


class TestIronkeeperAlone:
    """Where Ironkeeper departs from Java: see `differential/deviations.py`."""

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, module_servers):
        return module_servers.start(Ironkeeper, SETTINGS, PROPERTIES)

    def test_a_client_that_does_not_read_costs_little(self, server, connect, client):
        make(client, "/large", data=bytes(1_000_000))
        before = resident_mib(server)
        stalled = connect(server)
        reads = 1000
        stalled.send(*[request(Op.GET_DATA, "/large", False)] * reads)
        for _ in range(500):
            client.do(Op.SET_DATA, "/", b"", ANY_VERSION)
            assert resident_mib(server) - before < 100
        assert all(stalled.reply().fields[1].data_length == 1_000_000 for _ in range(reads))

    def test_create_session_is_an_unknown_opcode(self, client):
        reply = client.ask(-10)
        assert (reply.zxid, reply.err) == (-1, Err.UNIMPLEMENTED)
        assert client.ends()

    def test_a_wrong_password_leaves_the_owner_connected(self, server, dial):
        owner = dial(server)
        hello = owner.handshake(ConnectRequest()).resume()
        assert dial(server).handshake(hello._replace(password=bytes(16))) == EXPIRED
        owner.do(Op.PING)

    def test_auth_sasl_and_unknown_opcodes_are_answered_in_order(self, client):
        write = set_data("/", b"")
        auth, sasl = request(Op.AUTH, 0, "digest", b"ann:one"), request(Op.SASL, b"")
        replies = pipeline(client, write, auth, write, sasl, write, request(99))
        assert [reply.xid for reply in replies] == [1, 2, 3, 4, 5, 6]

    def test_create_ttl_needs_a_ttl_mode(self, client):
        reply = client.ask(Op.CREATE_TTL, "/no-ttl", b"", OPEN_ACL, Mode.PERSISTENT, -1)
        assert reply.err == Err.BAD_ARGUMENTS

    def test_a_malformed_multi_changes_nothing(self, client):
        malformed = request(Op.CREATE, "/bad", b"", [(Perm.ALL, "world", None)], Mode.PERSISTENT)
        multi = request(Op.MULTI, create("/once"), malformed)
        assert errors(client, multi, create("/once")) == [Err.MARSHALLING, Err.OK]

    def test_a_malformed_multi_read_has_no_body(self, client):
        reply = client.ask(Op.MULTI_READ, create("/unread"))
        assert (reply.err, reply.stray) == (Err.MARSHALLING, b"")

    def test_a_multi_read_has_any_number_of_reads_by_default(self, client):
        assert len(client.do(Op.MULTI_READ, *[request(Op.GET_DATA, "/", False)] * 5000)) == 5000

    def test_overlong_quota_text_limits_nothing(self, client):
        for path in ["/vague", "/zookeeper/quota/vague"]:
            make(client, path)
        text = b"countHardLimit=0," + b"x" * 256 + b"=1"
        for leaf in ["limits", "stats"]:
            make(client, f"/zookeeper/quota/vague/zookeeper_{leaf}", data=text)
        assert errors(client, create("/vague/unlimited")) == [Err.OK]
