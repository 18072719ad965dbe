"""Reading the past, and comparing it with what a client has seen."""

import base64

from differential.values import CONFIG
from ensemble.agreement import read_tree
from ensemble.client import delete
from harness.maintenance import answer
from migration.tools import inspect
from wire.codes import ANY_VERSION, Mode, Op
from wire.messages import request

FORCED_SNAP = {"forceSnapshotSync": "true"}
NEWER_KEPT = 8


def last_zxid(client):
    return hex(client.ask(Op.SYNC, "/").zxid)


def create_ttl(path, ttl_ms):
    return request(Op.CREATE_TTL, path, b"", [(31, "world", "anyone")], Mode.TTL, ttl_ms)


def set_acl(path, acl):
    return request(Op.SET_ACL, path, acl, ANY_VERSION)


def subtree(server, root):
    tree = read_tree(server)
    return {path: it for path, it in tree.items() if f"{path}/".startswith(f"{root}/")}


def contents(server, root):
    """What a restore brings back."""
    nodes = subtree(server, root).items()
    return {path.removeprefix(root): (it.data, it.acl) for path, it in nodes}


def delete_all(client, server, root):
    client.run(*map(delete, sorted(subtree(server, root), reverse=True)))


def changes(server, path, *options):
    """Oldest first."""
    return answer(server, "history", path, *options)[::-1]


def data_of(row):
    if "data_base64" in row:
        return base64.b64decode(row["data_base64"])
    return row["data"] if row["data"] is None else row["data"].encode()


def tree_at(source, when, *options):
    rows = inspect(source, "tree", "--data", "--at", when, *options)
    return {it["path"]: it for it in rows if it["path"] != CONFIG}
