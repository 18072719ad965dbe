"""Keeper's listings, and its form of multiRead."""

import pytest

from ensemble.client import create, set_data
from harness import Ironkeeper
from keeper.client import ALL, EPHEMERAL, NO_LIMIT, PERSISTENT, create_all, keeper_client
from wire.codes import Change, Err, KeeperOp, Mode, Op, Perm
from wire.messages import request

UNREADABLE = [(Perm.ALL & ~Perm.READ, "world", "anyone")]
LONG_DATA = bytes(range(256)) * 400


def listing(path, kind=ALL, stats=True, data=True, watch=False):
    return request(KeeperOp.LIST_WITH_DATA, path, watch, kind, stats, data)


def descendants(path):
    return request(KeeperOp.LIST_RECURSIVE, path, NO_LIMIT)


def test_a_listing_is_filtered_and_has_what_was_asked_for(client, root):
    client.run(create(f"{root}/p", LONG_DATA), create(f"{root}/e", b"e", Mode.EPHEMERAL))
    client.run(create(f"{root}/c", None, Mode.CONTAINER))
    for kind, expected in [(ALL, ["c", "e", "p"]), (PERSISTENT, ["c", "p"]), (EPHEMERAL, ["e"])]:
        names, stat = client.do(KeeperOp.FILTERED_LIST, root, False, kind)
        assert (names, stat.num_children) == (expected, 3)
    both, neither = client.run(listing(root, PERSISTENT), listing(root, stats=False, data=False))
    stats = [client.latest(f"{root}/{name}") for name in "cp"]
    assert both.fields == (["c", "p"], client.latest(root), stats, [None, LONG_DATA])
    assert neither.fields[2:] == ([], []) and not both.stray
    assert client.ask(KeeperOp.FILTERED_LIST, root, False, 3).err == Err.MARSHALLING
    assert client.error_of(listing(f"{root}/missing")) == Err.NO_NODE


def test_a_listing_tells_nothing_of_a_child_that_may_not_be_read(client, root):
    client.run(create(f"{root}/open"), create(f"{root}/secret", b"s", acl=UNREADABLE))
    client.run(create(f"{root}/secret/inner"))
    assert client.do(KeeperOp.FILTERED_LIST, root, False, ALL)[0] == ["open", "secret"]
    assert client.ask(KeeperOp.FILTERED_LIST, root, False, EPHEMERAL).err == Err.NO_AUTH
    for stats, data in [(True, False), (False, True)]:
        assert client.error_of(listing(root, stats=stats, data=data)) == Err.NO_AUTH
    assert client.do(KeeperOp.LIST_RECURSIVE, root, NO_LIMIT) == ([f"{root}/open"],)
    assert client.ask(KeeperOp.LIST_RECURSIVE, f"{root}/secret", NO_LIMIT).err == Err.NO_AUTH


@pytest.mark.parametrize("limit", [0, 1, 3, 4, NO_LIMIT])
def test_a_recursive_listing_goes_breadth_first(client, root, limit):
    paths = [f"{root}/{name}" for name in ["a", "b", "a/x", "b/x", "a/x/y"]]
    create_all(client, paths)
    assert client.do(KeeperOp.LIST_RECURSIVE, root, limit) == (paths[:limit],)


def test_each_entry_of_a_multi_read_fails_and_watches_by_itself(client, root):
    node, missing, late = (f"{root}/{name}" for name in ["node", "missing", "late"])
    client.run(create(node, b"v"))
    reads = [
        request(Op.EXISTS, missing, True),
        request(Op.GET_DATA, late, True),
        request(Op.GET_DATA, node, True),
        request(KeeperOp.FILTERED_LIST, node, True, EPHEMERAL),
        request(Op.GET_CHILDREN2, root, False),
        listing(root),
        request(KeeperOp.LIST_RECURSIVE, root, 9),
    ]
    reply = client.ask(Op.MULTI_READ, *reads)
    assert [it.err for it in reply.fields] == [Err.NO_NODE] * 2 + [Err.OK] * 5 and not reply.stray
    assert [it.op for it in reply.fields] == [3, 4, 4, 12, 12, 506, 507]
    alone = client.run(*reads[2:])
    assert [it.fields for it in reply.fields[2:]] == [it.fields for it in alone]
    client.run(create(late), create(missing), set_data(node, b""), create(f"{node}/child"))
    expected = [(Change.CREATED, missing), (Change.DATA, node), (Change.CHILDREN, node)]
    assert [(it.change, it.path) for it in client.events] == expected


def test_the_watches_of_a_multi_read_are_set_by_it(client, root):
    client.do(Op.MULTI_READ, request(Op.GET_DATA, root, True), listing(root, watch=True))
    client.run(set_data(root, b""), create(f"{root}/a"))
    assert [it.change for it in client.events] == [Change.DATA, Change.CHILDREN]


def test_thousands_of_nodes_come_from_the_disk(servers):
    server = servers.start(Ironkeeper, {"ironkeeper.cacheSizeMb": 1})
    directories = [f"/t/{it:02}" for it in range(50)]
    leaves = [f"{parent}/{it:03}" for parent in directories for it in range(200)]
    with keeper_client(server) as client:
        create_all(client, ["/t", *directories, *leaves])
        client.run(set_data(leaves[7], LONG_DATA))
    server.restart()
    with keeper_client(server) as client:
        assert client.run(listing(directories[0]))[0].fields[3][6:8] == [b"", LONG_DATA]
        assert client.do(KeeperOp.LIST_RECURSIVE, "/t", NO_LIMIT) == (directories + leaves,)
        results = client.do(Op.MULTI_READ, *(request(Op.EXISTS, it, False) for it in leaves))
        assert [it.err for it in results] == [Err.OK] * len(leaves)


def test_a_long_listing_gets_the_same_answer_from_a_cold_cache(servers):
    server = servers.start(Ironkeeper)
    paths = [f"/wide/{it:06}" for it in range(140_000)]
    with keeper_client(server) as client:
        client.run(create("/wide"))
        for first in range(0, len(paths), 1000):
            some = paths[first : first + 1000]
            client.run(request(Op.MULTI, *(create(it, bytes(200)) for it in some)))
    for limits in [[70_000], [100_000], [70_000, 30_000]]:
        server.restart()
        with keeper_client(server) as client:
            reads = [request(KeeperOp.LIST_RECURSIVE, "/wide", limit) for limit in limits]
            results = client.ask(Op.MULTI_READ, *reads).fields
            assert [it.fields for it in results] == [(paths[:limit],) for limit in limits]
    server.restart()
    with keeper_client(server) as client:
        assert client.ask(KeeperOp.LIST_RECURSIVE, "/wide", 100_001).err == Err.BAD_ARGUMENTS


@pytest.mark.parametrize(("levels", "name"), [(300, "x"), (200, "x" * 100)], ids=["deep", "long"])
def test_cached_nodes_beyond_its_answer_get_no_listing_refused(servers, levels, name):
    limit = {"zookeeper.multiRead.maxResponseBytes": 1 << 20}
    server = servers.start(Ironkeeper, {"ironkeeper.cacheSizeMb": 32}, properties=limit)
    chain = ["/d/a" + f"/{name}" * depth for depth in range(levels)]
    with keeper_client(server) as client:
        client.run(*map(create, ["/d", *chain, "/d/b", *(f"/d/b/{it}" for it in range(200))]))
        expected = client.do(KeeperOp.LIST_RECURSIVE, "/d", 300)
        # A start puts what it replays into the cache, so the nodes must be flushed by then.
        client.run(*[set_data("/", bytes(1_000_000))] * 40)
    server.restart()
    with keeper_client(server) as client:
        for path in ["/d", *chain]:
            client.do(Op.GET_CHILDREN, path, False)
        assert client.do(KeeperOp.LIST_RECURSIVE, "/d", 300) == expected


def test_a_listing_past_a_limit_is_refused_and_the_session_goes_on(servers):
    server = servers.start(Ironkeeper, properties={"zookeeper.multiRead.maxResponseBytes": 3 << 20})
    with keeper_client(server) as client:
        create_all(client, ["/wide", *(f"/wide/{it}" for it in range(1000)), "/large"])
        create_all(client, ["/d" * depth for depth in range(1, 259)])
        client.run(*(create(f"/large/{it}", bytes(1_000_000)) for it in range(4)))
        filtered = request(KeeperOp.FILTERED_LIST, "/wide", False, EPHEMERAL)
        for fitting, refused in [
            (request(Op.MULTI_READ, *[filtered] * 100), request(Op.MULTI_READ, *[filtered] * 101)),
            (listing("/large", data=False), listing("/large")),
            (descendants("/d/d"), descendants("/d")),
        ]:
            assert client.error_of(refused) == Err.BAD_ARGUMENTS
            assert client.error_of(fitting) == Err.OK
