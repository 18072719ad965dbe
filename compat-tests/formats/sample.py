"""Stores a small tree with every kind of record, partly in RocksDB and partly only in the log."""

import json
import sys
import tarfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from differential.program import PROPERTIES
from ensemble.agreement import read_tree
from ensemble.client import Client, create, delete, set_data
from harness import Ensemble, Ironkeeper, Server, Servers, free_port, wait_until
from input.test_peer_ports import FOLLOWER_INFO, LEADER_INFO, learner_info
from wire.codes import OPEN_ACL, Mode, Op, Perm
from wire.connection import ClosedError, Connection
from wire.jute import INT
from wire.messages import request

SETTINGS = {"maxSessionTimeout": 120_000, "ironkeeper.cacheSizeMb": 1}
FLAGS = PROPERTIES | {"zookeeper.forceSync": "yes"}
PARTS = ("stored", "logged")
LONGEST_TTL_MS = 2**40 - 1
LONG = bytes(range(256)) * 4
EXPECTED = "expected.json"
# Two of three run. The member leads, and its files are the ones that are kept.
VOTER, MEMBER = 2, 3


def describe(server: Server) -> Any:
    tree = read_tree(server)
    nodes = {path: [node.data and node.data.hex(), *node[1:]] for path, node in tree.items()}
    return json.loads(json.dumps(nodes, default=bytes.hex))


def add_part(client: Client, name: str) -> None:
    quota = f"/zookeeper/quota/{name}"
    client.run(
        create(f"/{name}", "caf\u00e9".encode()),
        create(quota),
        create(f"{quota}/zookeeper_limits", b"count=100,bytes=-1"),
        create(f"{quota}/zookeeper_stats", b"count=0,bytes=0"),
        create(f"/{name}/null", None),
        create(f"/{name}/long", LONG),
        create(f"/{name}/private", acl=[(Perm.READ, "ip", "192.0.2.0/24")]),
        create(f"/{name}/ephemeral", mode=Mode.EPHEMERAL),
        create(f"/{name}/number-", mode=Mode.PERSISTENT_SEQUENTIAL),
        create(f"/{name}/container", mode=Mode.CONTAINER),
        create(f"/{name}/container/child"),
        request(Op.CREATE_TTL, f"/{name}/ttl", b"", OPEN_ACL, Mode.TTL, LONGEST_TTL_MS),
        create(f"/{name}/gone"),
        delete(f"/{name}/gone"),
    )


def write_until(client: Client, condition: Callable[[], bool], what: str) -> None:
    def holds_after_a_write() -> bool:
        client.run(set_data("/", bytes(100_000)), set_data("/", b""))
        return condition()

    wait_until(holds_after_a_write, what)


def tables(server: Server) -> list[Path]:
    return list(server.data_dir.rglob("*.sst"))


def has_lz4_table(server: Server) -> bool:
    """Whether a table holds the long data, with its repeats left out."""
    with suppress(FileNotFoundError):
        contents = (table.read_bytes() for table in tables(server))
        return any(LONG[64:192] in it and LONG not in it for it in contents)
    return False


def store_standalone(servers: Servers, archive: Path) -> None:
    server = servers.start(Ironkeeper, SETTINGS, FLAGS)
    with Client(server).as_super() as client:
        add_part(client, PARTS[0])
        write_until(client, lambda: len(tables(server)) > 1, "RocksDB has the first part")
        add_part(client, PARTS[1])
    note_expected(server, client)
    server.kill()
    pack(server, archive)


def store_member(servers: Servers, archive: Path) -> None:
    """Adds sealed segments, a compacted table, and an epoch that was accepted but never began."""
    ensemble = Ensemble(servers, [Ironkeeper] * 3, SETTINGS, FLAGS)
    server = ensemble[MEMBER]

    def next_epoch(client: Client) -> Client:
        # A kill leaves the commit point short of the segment's end.
        ensemble.kill(VOTER, MEMBER)
        assert ensemble.start(VOTER, MEMBER) == MEMBER
        return client.move_to(server).as_super()

    assert ensemble.start(VOTER, MEMBER) == MEMBER
    with Client(server).as_super() as client:
        add_part(client, PARTS[0])
    with next_epoch(client) as client:
        write_until(client, lambda: has_lz4_table(server), "RocksDB compacts the first part")
    with next_epoch(client) as client:
        add_part(client, PARTS[1])
    note_expected(server, client)
    ensemble.kill(VOTER, MEMBER)
    accept_an_epoch_in_vain(ensemble)
    pack(server, archive)


def accept_an_epoch_in_vain(ensemble: Ensemble) -> None:
    """The voter dials a wrong port, and in its name we ask for the epoch and never confirm it."""
    endpoint, _ = ensemble.view[MEMBER].endpoints
    ensemble.view[MEMBER].quorum_port = free_port()
    key, value = ensemble.line(MEMBER).split("=")
    ensemble[VOTER].settings[key] = value
    ensemble.launch(VOTER, MEMBER)

    def is_proposed() -> bool:
        with suppress(ClosedError, ConnectionError), Connection(endpoint) as link:
            link.write(learner_info(VOTER, FOLLOWER_INFO, zxid=3 << 32))
            return link.read(4) == INT.encode(LEADER_INFO)
        return False

    wait_until(is_proposed, "the member proposes an epoch")
    ensemble.kill(VOTER, MEMBER)


def note_expected(server: Server, owner: Client) -> None:
    session = [owner.session_id, owner.granted.password.hex()]
    expected = {"session": session, "tree": describe(server)}
    (server.directory / EXPECTED).write_text(json.dumps(expected))


def pack(server: Server, archive: Path) -> None:
    with tarfile.open(archive, "x:xz") as tar:
        for path in (server.data_dir, server.data_log_dir, server.directory / EXPECTED):
            tar.add(path, path.name, filter=without_diagnostics)


def without_diagnostics(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """RocksDB's own log names the paths of the machine."""
    return None if Path(member.name).name.startswith("LOG") else member


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, Servers(Path(scratch)) as group:
        store = {"standalone": store_standalone, "member": store_member}[sys.argv[1]]
        store(group, Path(sys.argv[2]))
