"""The `snapshot` and `restore` commands give nobody more than the nodes' ACLs do."""

from contextlib import closing
from http.client import HTTPConnection

import pytest

from differential.values import CONFIG, SUPER_CREDENTIAL, digest_of
from ensemble.client import Client, create, delete
from ensemble.conftest import PROPERTIES
from harness import Ironkeeper, wait_until
from harness.ports import LOOPBACK
from harness.waiting import TIMEOUT_SECONDS
from operations.web import ADMIN, fetch, with_admin
from wire.codes import ANY_VERSION, Op, Perm
from wire.messages import request

pytestmark = pytest.mark.ours_only
ADA, BOB = digest_of(b"ada:secret"), digest_of(b"bob:secret")
AS_ADA, AS_STRANGER, AS_SUPER = (
    {"Authorization": f"digest {each}"}
    for each in ("ada:secret", "made:up", SUPER_CREDENTIAL.decode())
)
ONLY_ADA, ONLY_BOB = [(Perm.ALL, "digest", ADA)], [(Perm.ALL, "digest", BOB)]
UNLIMITED = {"admin.rateLimiterIntervalInMS": 0}


def start(servers, settings=None):
    return with_admin(servers.create(Ironkeeper, settings, PROPERTIES)).start()


def as_super(server, *requests):
    with Client(server).as_super() as client:
        client.run(*requests)


def set_acl(path, acl):
    return request(Op.SET_ACL, path, acl, ANY_VERSION)


def snapshot(server, headers, query=""):
    """Waits out a snapshot that is still being cleared away."""

    def answer():
        status, body = fetch(server.settings[ADMIN], f"/commands/snapshot{query}", headers)
        return status != 429 and (status, body)

    return wait_until(answer, "no snapshot is under way")


def backup_of(server):
    status, backup = snapshot(server, AS_SUPER)
    assert status == 200
    wait_until(lambda: "took a snapshot" in server.log(), "the backup is over")
    return backup


def restore(server, headers, backup):
    return fetch(server.settings[ADMIN], "/commands/restore", headers, backup)[0]


def has(server, path):
    with Client(server).as_super() as client:
        return client.latest(path) is not None


@pytest.mark.parametrize("query", ["", "?streaming=false"])
def test_a_made_up_password_gets_no_snapshot_and_uses_up_no_turn(servers, query):
    server = start(servers)
    as_super(server, create("/vault", b"jewels", acl=ONLY_ADA))
    status, body = snapshot(server, AS_STRANGER, query)
    assert status == 403 and b"READ on every node" in body and b"vault" not in body
    assert not list(server.data_dir.glob("*.snapshot"))
    assert fetch(server.settings[ADMIN], f"/commands/snapshot{query}", AS_ADA)[0] == 200


def test_a_snapshot_takes_read_everywhere_and_admin_where_a_hash_is(servers):
    server = start(servers, UNLIMITED)
    as_super(server, create("/open"))
    for acl, expected in [
        ([(Perm.ALL & ~Perm.READ, "world", "anyone")], 403),
        ([(Perm.READ, "world", "anyone")], 200),
        ([(Perm.ALL, "ip", "127.9.9.9")], 403),
        ([(Perm.READ, "world", "anyone"), *ONLY_BOB], 403),
        ([(Perm.ALL & ~Perm.ADMIN, "digest", ADA)], 403),
        ([(Perm.ADMIN, "digest", ADA)], 403),
        ([(Perm.READ | Perm.ADMIN, "digest", ADA), *ONLY_BOB], 200),
    ]:
        as_super(server, create("/open/node", acl=acl))
        assert snapshot(server, AS_ADA)[0] == expected, acl
        assert snapshot(server, AS_SUPER)[0] == 200
        as_super(server, delete("/open/node"))
    assert snapshot(server, AS_STRANGER)[0] == 200


def test_a_restore_takes_every_permission_on_every_node(servers):
    server = start(servers, UNLIMITED)
    backup = backup_of(server)
    with Client(server) as client:
        client.run(create("/later"), set_acl("/", ONLY_ADA))
    # A new tree's /zookeeper/config can only be read.
    assert restore(server, AS_ADA, backup) == 403
    as_super(server, set_acl(CONFIG, ONLY_ADA))
    for missing in Perm:
        as_super(server, set_acl("/later", [(Perm.ALL & ~missing, "digest", ADA)]))
        assert restore(server, AS_ADA, backup) == 403, missing
    assert has(server, "/later")

    as_super(server, set_acl("/later", ONLY_ADA))
    assert restore(server, AS_ADA, backup) == 200
    assert not has(server, "/later")


def test_a_node_protected_during_the_upload_stops_the_restore(servers):
    server = start(servers, UNLIMITED)
    backup = backup_of(server)
    as_super(server, set_acl("/", ONLY_ADA), set_acl(CONFIG, ONLY_ADA))
    with closing(HTTPConnection(LOOPBACK, server.settings[ADMIN], TIMEOUT_SECONDS)) as upload:
        length = {"Content-Length": str(len(backup))}
        upload.request("POST", "/commands/restore", backup[:-1], AS_ADA | length)
        wait_until(lambda: list(server.data_dir.glob("*.snapshot")), "the upload has begun")
        as_super(server, create("/vault", acl=ONLY_BOB))
        upload.send(backup[-1:])
        assert upload.getresponse().status == 403
    assert has(server, "/vault") and not list(server.data_dir.glob("*.snapshot"))
