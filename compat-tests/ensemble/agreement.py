"""Checks that the members of an ensemble hold the same tree."""

from contextlib import nullcontext
from typing import NamedTuple

from differential.known_tree import child_of
from differential.values import CONFIG
from ensemble.client import Client, create
from harness import Ensemble, Server
from wire.codes import Acl, Mode, Op
from wire.messages import Stat, request


class Node(NamedTuple):
    data: bytes | None
    stat: Stat
    acl: Acl


def read_tree(server: Server, reader: Client | None = None) -> dict[str, Node]:
    """A `reader` spares the transaction that opens a session."""
    tree = {}
    with nullcontext(reader) if reader else Client(server).as_super() as client:
        client.do(Op.SYNC, "/")
        level = ["/"]
        while level:
            contents = client.run(*(request(Op.GET_DATA, path, False) for path in level))
            acls = client.run(*(request(Op.GET_ACL, path) for path in level))
            for path, content, acl in zip(level, contents, acls, strict=True):
                tree[path] = Node(*content.fields, acl.fields[0])
            level = [
                child_of(path, name)
                for path in level
                if tree[path].stat.num_children
                for name in client.do(Op.GET_CHILDREN, path, False)[0]
            ]
    # Each server writes this node by itself, at its own time and in its own order.
    if CONFIG in tree:
        data, stat, acl = tree[CONFIG]
        tree[CONFIG] = Node(b"\n".join(sorted(data.splitlines())), stat._replace(mtime=0), acl)
    return tree


def agreed_tree(ensemble: Ensemble, *, digests: bool = True) -> dict[str, Node]:
    """The tree of all the members that are up. Nothing may be writing to it."""
    leader = ensemble.leader()
    expected = read_tree(ensemble[leader])
    for sid, server in ensemble.up().items():
        actual = expected if sid == leader else read_tree(server)
        for path in sorted(expected.keys() | actual.keys()):
            assert actual.get(path) == expected.get(path), (
                f"{path} differs\n"
                f"leader {leader}: {_show(expected.get(path))}\n"
                f"server {sid}: {_show(actual.get(path))}"
            )
        if digests:
            assert server.digest_mismatches() == 0, f"server {sid} has seen a digest mismatch"
    return expected


def write_through_each(ensemble: Ensemble) -> list[str]:
    """Makes a new node through every member that is up, and returns their paths."""
    paths = []
    for sid, server in ensemble.up().items():
        with Client(server) as client:
            [reply] = client.run(create(f"/through-{sid}-", mode=Mode.PERSISTENT_SEQUENTIAL))
            paths.append(reply.fields[0])
    return paths


def assert_replicates(ensemble: Ensemble) -> None:
    """Every member that is up takes a write, and then all hold the same tree."""
    ensemble.leader()
    written = write_through_each(ensemble)
    assert set(written) <= agreed_tree(ensemble).keys(), f"one of {written} is lost"


def _show(node: Node | None) -> str:
    return f"{node.data!r:.400} {node.stat} {node.acl}" if node else "no node"
