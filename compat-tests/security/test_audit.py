"""The audit log."""

import re

import pytest

from ensemble.client import Client, create, delete, set_data
from harness import wait_until
from security.session import Session, digest_md5
from security.setups import ensemble_of, secure_endpoint, start, with_digest_md5, with_tls
from wire.codes import ANY_VERSION, OPEN_ACL, Err, Mode, Op, Perm
from wire.messages import request

AUDIT = {"audit.enable": "true", "extendedTypesEnabled": "true"}
FIELDS = ["session", "user", "ip", "operation", "znode", "znode_type", "acl", "result"]
EPHEMERAL_DELETION = "ephemeralZNodeDeletionOnSessionCloseOrExpire"


def entries(text):
    lines = re.findall(r"\b(?:session|user)=[^\t\n]*\t.*result=\w+$", text, re.MULTILINE)
    pairs = [[field.split("=", 1) for field in line.split("\t")] for line in lines]
    for keys in ([key for key, _ in line] for line in pairs):
        assert keys == [key for key in FIELDS if key in keys]
    return [dict(line) for line in pairs]


def entries_through(read, znode):
    """The entries about clients, once there is one for that node."""
    wait_until(
        lambda: any(it.get("znode") == znode for it in entries(read())), f"{znode} is logged"
    )
    return [each for each in entries(read()) if "session" in each]


def summaries(logged):
    return [" ".join(each[key] for key in FIELDS[3:] if key in each) for each in logged]


def test_each_write_gives_a_line(servers, kind):
    server = servers.start(kind, AUDIT)
    acl = [(Perm.ALL, "ip", "127.0.0.1"), (Perm.READ | Perm.ADMIN, "world", "anyone")]
    steps = [
        (create("/a"), "create /a persistent success"),
        (create("/a"), "create /a persistent failure"),
        (request(Op.GET_DATA, "/a", False),),
        (request(Op.SYNC, "/a"),),
        (
            request(Op.CREATE2, "/a/n", b"", OPEN_ACL, Mode.EPHEMERAL_SEQUENTIAL),
            "create /a/n0000000000 ephemeral_sequential success",
        ),
        (create("/box", mode=Mode.CONTAINER), "create /box container success"),
        (
            request(Op.CREATE_TTL, "/ttl", b"", OPEN_ACL, Mode.TTL, 600_000),
            "create /ttl persistent_with_ttl success",
        ),
        (set_data("/a", b"private"), "setData /a success"),
        (set_data("/missing", b""), "setData /missing failure"),
        (
            request(Op.SET_ACL, "/a", acl, ANY_VERSION),
            "setAcl /a ip:127.0.0.1:cdrwaworld:anyone:ra success",
        ),
        (delete("/a"), "delete /a failure"),
        (
            request(Op.MULTI, create("/b"), request(Op.CHECK, "/b", 0), delete("/b")),
            "create /b persistent success",
            "delete /b success",
        ),
        (request(Op.MULTI, create("/b"), delete("/missing")), "multiOperation failure"),
        (create("/last"), "create /last persistent success"),
    ]
    with Client(server) as client:
        for sent, *_ in steps:
            client.error_of(sent)
    logged = entries_through(server.log, "/last")
    assert summaries(logged) == [line for _, *lines in steps for line in lines]
    callers = {(each["session"], each["user"], each["ip"]) for each in logged}
    assert callers == {(hex(client.session_id), "127.0.0.1", "127.0.0.1")}


def test_the_user_is_every_id_and_no_hash(servers, kind, pki):
    server = start(with_digest_md5(with_tls(servers.create(kind, AUDIT), pki)))
    with Session(secure_endpoint(server), pki.tls(pki.issue("CN=cy"))) as session:
        session.log_in(digest_md5("ada")).do(Op.AUTH, 0, "digest", b"bob:secret")
        session.run(create("/a"))
    [entry] = entries_through(server.log, "/a")
    assert sorted(entry["user"].split(",")) == ["127.0.0.1", "CN=cy", "ada", "bob"]


@pytest.mark.ours_only
def test_a_line_holds_no_password_hash_and_only_so_many_names(servers, kind):
    server = servers.start(kind, AUDIT)
    with Client(server) as client:
        client.do(Op.AUTH, 0, "digest", f"{'é' * 5000}:secret".encode())
        client.do(Op.SET_ACL, "/", [(Perm.ALL, "digest", "ada:thehash")], ANY_VERSION)
    [entry] = entries_through(server.log, "/")
    assert "éé" in entry["user"] and len(entry["user"].rstrip(".…").encode()) <= 512
    assert "digest:ada" in entry["acl"] and "thehash" not in entry["acl"]


def test_the_server_logs_its_own_acts(servers, kind):
    server = servers.start(kind, AUDIT)
    with Client(server) as client:
        client.run(create("/mine", mode=Mode.EPHEMERAL), request(Op.CLOSE_SESSION))
    server.stop()
    started, _, deleted, _ = logged = entries(server.log())
    assert summaries(logged) == [
        "serverStart success",
        "create /mine ephemeral success",
        f"{EPHEMERAL_DELETION} /mine success",
        "serverStop invoked",
    ]
    assert (deleted["session"], deleted["user"]) == (hex(client.session_id), started["user"])


def test_only_the_clients_own_server_logs_a_write(servers, kind):
    ensemble = ensemble_of(servers, [kind] * 3, AUDIT | {"reconfigEnabled": "true"}).form()
    for sid, server in ensemble.members.items():
        with Client(server) as client:
            assert client.ask(Op.RECONFIG, None, "2", None, -1).err == Err.NO_AUTH
            client.run(create(f"/{sid}"))
    for sid, server in ensemble.members.items():
        logged = entries_through(server.log, f"/{sid}")
        assert [(each["operation"], each["result"]) for each in logged] == [
            ("reconfig", "failure"),
            ("create", "success"),
        ]


def test_nothing_is_audited_unless_enabled(servers, kind):
    server = servers.start(kind)
    with Client(server) as client:
        client.run(create("/a"))
    server.stop()
    assert entries(server.log()) == []


@pytest.mark.ours_only
def test_a_file_of_its_own_takes_the_lines_of_every_run(servers, kind, tmp_path):
    file = tmp_path / "audit.log"
    server = servers.create(kind, AUDIT | {"ironkeeper.auditLogFile": file})
    for path in ("/a", "/b"):
        with Client(server.start()) as client:
            client.run(create(path))
        server.stop()
    operations = [each["operation"] for each in entries(file.read_text())]
    assert operations == ["serverStart", "create", "serverStop"] * 2
    assert entries(server.log()) == []


@pytest.mark.ours_only
@pytest.mark.parametrize("has_own_file", [False, True])
def test_no_value_can_forge_a_field_or_a_line(servers, kind, tmp_path, has_own_file):
    file = tmp_path / "audit.log" if has_own_file else None
    server = servers.start(kind, AUDIT | {"ironkeeper.auditLogFile": file})
    forged = "\tresult=success\nuser=root\toperation=delete\r\x1b[2J\x85"
    with Client(server) as client:
        client.error_of(create(f"/a{forged}"))
        client.error_of(request(Op.SET_ACL, "/", [(Perm.ALL, "ip", forged)], ANY_VERSION))
        client.do(Op.AUTH, 0, "digest", f"{forged}:secret".encode())
        client.run(create("/last"))
    log = file or server.log_file
    logged = entries_through(log.read_text, "/last")
    assert [(each["operation"], each["result"]) for each in logged] == [
        ("create", "failure"),
        ("setAcl", "failure"),
        ("create", "success"),
    ]
    assert not re.search("[\r\x1b\x85]|^user=root", log.read_bytes().decode(), re.MULTILINE)
