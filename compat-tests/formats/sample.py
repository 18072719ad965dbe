"""Stores a small tree with every kind of record, partly in RocksDB and partly only in the log."""

import json
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from differential.program import PROPERTIES
from ensemble.agreement import read_tree
from ensemble.client import Client, create, delete, set_data
from harness import Ironkeeper, Server, Servers, wait_until
from wire.codes import OPEN_ACL, Mode, Op, Perm
from wire.messages import request

SETTINGS = {"maxSessionTimeout": 120_000, "ironkeeper.cacheSizeMb": 1}
FLAGS = PROPERTIES | {"zookeeper.forceSync": "yes"}
PARTS = ("stored", "logged")
LONGEST_TTL_MS = 2**40 - 1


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
        create(f"/{name}/long", bytes(range(256)) * 4),
        create(f"/{name}/private", acl=[(Perm.READ, "ip", "192.0.2.0/24")]),
        create(f"/{name}/ephemeral", mode=Mode.EPHEMERAL),
        create(f"/{name}/number-", mode=Mode.PERSISTENT_SEQUENTIAL),
        create(f"/{name}/container", mode=Mode.CONTAINER),
        create(f"/{name}/container/child"),
        request(Op.CREATE_TTL, f"/{name}/ttl", b"", OPEN_ACL, Mode.TTL, LONGEST_TTL_MS),
        create(f"/{name}/gone"),
        delete(f"/{name}/gone"),
    )


def store(servers: Servers, archive: Path) -> None:
    server = servers.start(Ironkeeper, SETTINGS, FLAGS)

    def is_stored() -> bool:
        client.run(set_data("/", bytes(100_000)), set_data("/", b""))
        return len(list(server.data_dir.rglob("*.sst"))) > 1

    with Client(server).as_super() as client:
        add_part(client, PARTS[0])
        wait_until(is_stored, "RocksDB has the first part")
        add_part(client, PARTS[1])
        session = [client.session_id, client.welcome.password.hex()]
    expected = server.directory / "expected.json"
    expected.write_text(json.dumps({"session": session, "tree": describe(server)}))
    server.kill()
    with tarfile.open(archive, "w:xz") as tar:
        for path in (server.data_dir, server.data_log_dir, expected):
            tar.add(path, path.name, filter=without_diagnostics)


def without_diagnostics(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """RocksDB's own log names the paths of the machine."""
    return None if Path(member.name).name.startswith("LOG") else member


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, Servers(Path(scratch)) as group:
        store(group, Path(sys.argv[1]))
