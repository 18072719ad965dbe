"""What once went wrong in ZooKeeper.

Others are beside their features: CVE-2023-44981 in `test_quorum_sasl.py`, CVE-2026-24281 in
`test_quorum_tls.py`, forged audit fields in `test_audit.py`, the snapshot of an open root in
`test_backup_access.py`, CVE-2024-51504 in `migration/test_backups.py`, and long listings of watches
and unknown providers in `operations/`.
"""

import socket

import pytest

from differential.values import SUPER_CREDENTIAL, digest_of
from ensemble.agreement import assert_replicates
from ensemble.client import Client, create, delete, set_data
from harness import Ironkeeper, free_port, wait_until
from harness.ports import LOOPBACK, listens
from harness.waiting import TIMEOUT_SECONDS, is_readable
from input.target import drain, offer
from input.test_peer_ports import hello, notification
from migration.tools import run_on
from operations.web import ADMIN, command, fetch, with_admin
from security.peer import LOOKING, endpoint_of, is_heard, peer_digest_md5, ports_that_hear
from security.session import Session, digest_md5
from security.setups import (
    PASSWORDS,
    PEER_PASSWORD,
    ensemble_of,
    secure_endpoint,
    with_digest_md5,
    with_quorum_digest_md5,
    with_quorum_tls,
    with_tls,
)
from security.stores import PASSWORD, openssl_pkcs12, store
from wire.codes import ANY_VERSION, OPEN_ACL, Change, Err, Op, Perm

pytestmark = pytest.mark.ours_only
ADA = digest_of(b"ada:secret")
PERSISTENT, RECURSIVE = 0, 1


def as_ada(server):
    client = Client(server)
    client.do(Op.AUTH, 0, "digest", b"ada:secret")
    return client


def test_cve_2017_5637_the_listings_of_watches_are_off(servers):
    server = servers.start(Ironkeeper, {"4lw.commands.whitelist": None})
    for word in ("wchp", "wchc"):
        assert "not in the whitelist" in server.four_letter_word(word)


def test_cve_2018_8012_no_peer_port_hears_a_stranger(guarded, guard, pki):
    ensemble = guarded()
    for server in ensemble.members.values():
        server.settings["observerMasterPort"] = free_port()
    ensemble.form()
    for sid in ensemble.members:
        assert ports_that_hear(ensemble, sid=sid) == []
    assert not is_heard(endpoint_of(ensemble, "quorum"), "quorum", sid=1)
    for_observers = (LOOPBACK, ensemble[1].settings["observerMasterPort"])
    assert not is_heard(for_observers, "quorum")
    credentials = {"tls": pki.tls(pki.server), "sasl": peer_digest_md5()}
    assert is_heard(for_observers, "quorum", **{guard: credentials[guard]})
    assert_replicates(ensemble)


def test_cve_2018_8012_a_members_id_earns_neither_a_vote_nor_a_call_back(guarded):
    ensemble = guarded()
    endpoint = endpoint_of(ensemble, "election", 2)
    ensemble.launch(2)
    wait_until(lambda: listens(endpoint), "the election port is open")
    with socket.create_server((LOOPBACK, free_port())) as own:
        for sid in (0, 1, 3):
            with socket.create_connection(endpoint, TIMEOUT_SECONDS) as link:
                offer(link, hello(sid, own.getsockname()[1]) + notification(LOOKING, 2, 0, 1, 0))
                assert b"server.2=" not in drain(link)
        assert not is_readable(own, 1)
    assert "leading" not in ensemble[2].log().lower()


def test_cve_2019_0201_hashes_are_for_admins(servers):
    server = servers.start(Ironkeeper)
    with as_ada(server) as ada, Client(server) as other:
        for granted, shown in [(Perm.WRITE, None), (Perm.READ, "ada:x"), (Perm.ADMIN, ADA)]:
            acl = [(Perm.ALL, "digest", ADA), (granted, "world", "anyone")]
            ada.run(create(path := f"/{granted.name}", acl=acl))
            reply = other.ask(Op.GET_ACL, path)
            if shown:
                assert reply.fields[0] == [(Perm.ALL, "digest", shown), acl[1]]
            else:
                assert reply.err == Err.NO_AUTH


def test_cve_2024_23944_a_watch_on_a_parent_reveals_no_protected_child(servers):
    server = servers.start(Ironkeeper)
    with as_ada(server) as ada, Client(server) as other:
        ada.run(create("/a"))
        other.do(Op.ADD_WATCH, "/a", RECURSIVE)
        other.do(Op.ADD_WATCH, "/a/hidden", PERSISTENT)
        ada.run(create("/a/hidden", acl=[(Perm.ALL, "digest", ADA)]), set_data("/a/hidden", b""))
        assert other.ask(Op.EXISTS, "/a/hidden", False).err == Err.NO_AUTH
        ada.run(delete("/a/hidden"), create("/a/open"))
        other.do(Op.SYNC, "/")
        assert [event.path for event in other.events] == ["/a/open"]


@pytest.mark.parametrize(
    ("op", "persistent"), [(Op.SET_WATCHES, []), (Op.SET_WATCHES2, [[], []])], ids=["1", "2"]
)
def test_cve_2026_59739_restored_watches_tell_nothing_of_a_protected_node(servers, op, persistent):
    server = servers.start(Ironkeeper)
    lists = [["/hidden", "/gone"], ["/hidden", "/open"], ["/hidden"], *persistent]
    with as_ada(server) as ada, Client(server) as other:
        only_ada = [(Perm.ALL, "digest", ADA)]
        ada.run(create("/hidden", acl=only_ada), create("/open"))
        [last] = ada.run(create("/unchanged", acl=only_ada))
        other.do(op, 0, *lists)
        other.do(op, last.zxid, ["/unchanged"], [], [], *persistent)
        heard = [(Change.DELETED, "/gone"), (Change.CREATED, "/open")]
        assert [(event.change, event.path) for event in other.events] == heard
        ada.do(op, 0, *lists)
        assert [event.path for event in ada.events].count("/hidden") == 3

        # A withheld event has used up its watch, and a watch that missed nothing stays.
        for path in ("/hidden", "/unchanged"):
            ada.do(Op.SET_ACL, path, OPEN_ACL, ANY_VERSION)
            ada.run(set_data(path, b""))
        other.do(Op.SYNC, "/")
        assert [event.path for event in other.events[len(heard) :]] == ["/unchanged"]


@pytest.mark.parametrize("missing", list(Perm), ids=lambda each: each.name)
def test_cve_2025_58457_backups_need_each_of_the_five_permissions(servers, missing):
    server = with_admin(servers.create(Ironkeeper, {"admin.rateLimiterIntervalInMS": 0})).start()
    port, headers = server.settings[ADMIN], {"Authorization": "digest ada:secret"}
    with Client(server) as client:
        client.do(Op.SET_ACL, "/", [(Perm.ALL & ~missing, "digest", ADA)], ANY_VERSION)
    assert fetch(port, "/commands/snapshot", headers)[0] == 403
    assert fetch(port, "/commands/restore", headers, b"")[0] == 403


def test_cve_2026_24308_no_secret_is_logged_or_shown(servers, pki, tmp_path):
    keys, secret = openssl_pkcs12(tmp_path / "keys.p12", pki.server), tmp_path / "secret"
    secret.write_text("the-sessions-s3cret")
    settings = {
        "audit.enable": "true",
        "ironkeeper.sessionSecretFile": secret,
        "SASLAuthenticationProvider.superPassword": "replaced-s3cret",
    }
    ensemble = ensemble_of(servers, [Ironkeeper] * 3, settings)
    flags = {f"zookeeper.{key}": it for key, it in store("ssl.quorum.keyStore", keys).items()}
    for server in ensemble.members.values():
        with_quorum_digest_md5(with_digest_md5(with_quorum_tls(with_admin(server), pki)))
        with_tls(server, pki, store("ssl.keyStore", keys) | {"ssl.quorum.keyStore.location": None})
        server.properties |= flags
        server.environment["RUST_LOG"] = "trace"
    server = ensemble.form()[1]
    with Session(secure_endpoint(server), pki.tls(pki.ada)).log_in(digest_md5("ada")) as session:
        session.as_super().do(Op.AUTH, 0, "digest", b"cy:digest-s3cret")
        path = session.create_for("auth", "")
        session.do(Op.SET_ACL, path, [(Perm.ALL, "digest", ADA)], ANY_VERSION)
    with Session(server.endpoint) as session:
        session.try_sasl(digest_md5("ada", "mistyped-s3cret"))

    check = run_on(server, "check")
    shown = [command(server, name) for name in ("sysp", "icfg", "envi", "conf", "cons")]
    shown += [server.four_letter_word(word) for word in ("conf", "envi", "cons")]
    shown += [check.stdout, check.stderr, *(each.log() for each in ensemble.members.values())]
    assert all("s3cret" in each for each in (PASSWORD, PEER_PASSWORD, *PASSWORDS.values()))
    hashes = [digest_of(each).partition(":")[2] for each in (SUPER_CREDENTIAL, b"ada:secret")]
    for text in map(str, shown):
        assert not [each for each in ("s3cret", *hashes) if each in text]
