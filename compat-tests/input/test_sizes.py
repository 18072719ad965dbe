"""Trees and requests of sizes that are known to hurt. `test_counters.py` has the 32-bit limits."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ensemble.client import create, delete, set_data
from harness import wait_until
from wire.codes import Change, Err, Mode, Op, Perm
from wire.connection import ClosedError
from wire.handshake import ConnectRequest
from wire.jute import INT
from wire.messages import encode_request, request

BOTH = pytest.mark.parametrize("shape", ["standalone", "follower"])
MAX_FRAME = 1_048_575
RECURSIVE = 1


def in_multis(client, requests, size=1000):
    batches = (requests[start : start + size] for start in range(0, len(requests), size))
    for batch in batches:
        client.run(request(Op.MULTI, *batch))


def on_every_server(target, path):
    """The node's stat, which must be the same everywhere."""
    [stat] = {target.client(server=server).latest(path) for server in target.servers}
    return stat


@BOTH
@pytest.mark.target(cap_mib=400)
@pytest.mark.parametrize("ending", ["closes", "expires"])
def test_a_session_ends_with_100_000_ephemerals(target, ending):
    owner, watcher = target.client(), target.client()
    owner.run(create("/owned"))
    # Their paths are far more than one transaction can list.
    in_multis(owner, [create(f"/owned/{n:040}", mode=Mode.EPHEMERAL) for n in range(100_000)])
    assert len(owner.do(Op.GET_EPHEMERALS, "/owned")[0]) == 100_000
    watcher.do(Op.ADD_WATCH, "/owned", RECURSIVE)

    if ending == "closes":
        owner.do(Op.CLOSE_SESSION)
    else:
        target.client(owner.granted.resume()._replace(timeout_ms=400)).close()
    events = [watcher.receive() for _ in range(100_000)]
    assert {event.change for event in events} == {Change.DELETED}
    assert len({event.path for event in events}) == 100_000
    assert on_every_server(target, "/owned").num_children == 0


@pytest.mark.parametrize(
    "shape",
    [
        pytest.param("follower", marks=pytest.mark.target(cap_mib=400)),
        pytest.param(
            "standalone",
            marks=pytest.mark.target(settings={"ironkeeper.cacheSizeMb": 8}),
            id="uncached",
        ),
    ],
)
def test_200_000_children_are_listed_and_counted_in_a_loop(target):
    writer = target.client()
    writer.run(create("/wide"))
    names = [f"child-{number:010}" for number in range(200_000)]
    in_multis(writer, [create(f"/wide/{name}") for name in names])
    assert writer.do(Op.GET_CHILDREN, "/wide", False) == (names,)

    def ask_in_a_loop(client, asked):
        for _ in range(30):
            client.send_frames(encode_request(1, asked))
            assert client.receive_frame()[12:20] == INT.encode(Err.OK) + INT.encode(len(names))

    listing = request(Op.GET_CHILDREN, "/wide", False)
    counting = request(Op.GET_ALL_CHILDREN_NUMBER, "/wide")
    with ThreadPoolExecutor(3) as pool:
        loops = [
            pool.submit(ask_in_a_loop, target.client(), it) for it in (listing, listing, counting)
        ]
        for _ in range(100):
            writer.run(request(Op.MULTI, create("/wide/new", bytes(100_000)), delete("/wide/new")))
        for loop in loops:
            loop.result()


@pytest.mark.slice
@BOTH
@pytest.mark.parametrize(
    "limit",
    [
        MAX_FRAME,
        pytest.param(4 << 20, marks=pytest.mark.target(properties={"jute.maxbuffer": 4 << 20})),
    ],
)
def test_requests_around_the_frame_limit(target, limit):
    client = target.client()
    shapes = {
        "create": lambda path, data: create(path, data),
        "multi": lambda path, data: request(Op.MULTI, create(path), set_data(path, data)),
    }
    for name, shaped in shapes.items():
        for excess in (-1, 0, 1):
            path = f"/{name}{excess}"
            data = bytes(limit + excess - len(encode_request(1, shaped(path, b""))))
            if excess <= 0:
                client.run(shaped(path, data))
                assert on_every_server(target, path).data_length == len(data)
                assert client.do(Op.GET_DATA, path, False)[0] == data
                continue
            with pytest.raises(ClosedError):
                client.run(shaped(path, data))
            client = target.client(client.granted.resume())
            assert on_every_server(target, path) is None
    assert "jute.maxbuffer" in target.server.log()


@pytest.mark.slice
@BOTH
def test_a_request_that_outgrows_a_transaction_is_refused(target):
    client = target.client()
    client.do(Op.AUTH, 0, "digest", b"u" * 60_000 + b":password")
    expanding = [create(f"/{number}", acl=[(Perm.ALL, "auth", "")]) for number in range(100)]
    assert client.error_of(request(Op.MULTI, *expanding)) == Err.MARSHALLING
    assert on_every_server(target, "/0") is None
    # With its sender's identities, it is longer on its way to the leader than any frame.
    client.run(create("/fits", bytes(MAX_FRAME - 100), acl=[(Perm.ALL, "auth", "")]))


@BOTH
@pytest.mark.target(cap_mib=400)
def test_a_path_5000_levels_deep(target):
    client = target.client()
    paths = ["/d" * depth for depth in range(1, 5001)]
    stats = "/zookeeper/quota/d/zookeeper_stats"
    limits = create("/zookeeper/quota/d/zookeeper_limits", b"count=9999,bytes=-1")
    client.run(create(paths[0]), create("/zookeeper/quota/d"), limits, create(stats))
    client.do(Op.ADD_WATCH, paths[-3], RECURSIVE)
    client.run(*map(create, paths[1:]))
    assert [event.path for event in client.events] == paths[-3:]
    assert client.do(Op.GET_DATA, stats, False)[0] == b"count=5000,bytes=0"
    assert client.do(Op.GET_ALL_CHILDREN_NUMBER, paths[0]) == (4999,)
    assert on_every_server(target, paths[-1])

    deepest = "/d" * (MAX_FRAME // 2 - 100)
    for sent in (create(deepest), delete(deepest), request(Op.EXISTS, deepest, True)):
        assert client.error_of(sent) == Err.NO_NODE
    client.run(*map(delete, reversed(paths[2500:])))


@BOTH
@pytest.mark.target(cap_mib=400)
def test_100_000_watches_are_restored(target):
    writer, before = target.client(), target.metric("watch_count")
    paths = [f"/watched/{number}" for number in range(100_000)]
    in_multis(writer, [create(path) for path in ["/watched", *paths]])
    seen = writer.ask(Op.PING).zxid
    missed, later = paths[::100], paths[1::100]
    in_multis(writer, [set_data(path, b"") for path in missed])

    client = target.client(ConnectRequest(120_000, last_zxid=seen))
    for start in range(0, len(paths), 50_000):
        client.do(Op.SET_WATCHES, seen, paths[start : start + 50_000], [], [])
    assert [event.path for event in client.events] == missed
    assert target.metric("watch_count") >= len(paths) - len(missed)
    in_multis(writer, [set_data(path, b"") for path in missed + later])
    client.do(Op.PING)
    assert [event.path for event in client.events] == missed + later

    client.close()
    wait_until(lambda: target.metric("watch_count") <= before + 1, "its watches are gone")


def test_a_multi_read_of_too_much_is_refused(target):
    client = target.client()
    client.run(create("/large", bytes(1_000_000)))
    reads = [request(Op.GET_DATA, "/large", False)] * 40_000
    assert client.ask(Op.MULTI_READ, *reads).err == Err.BAD_ARGUMENTS
