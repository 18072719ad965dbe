"""The listings of ephemerals and watches show only names that their caller could list."""

import json
import re
from contextlib import closing
from http.client import HTTPConnection

import pytest

from differential.values import SUPER_CREDENTIAL, digest_of
from ensemble.client import Client, create
from ensemble.conftest import PROPERTIES
from harness import Ironkeeper
from harness.ports import LOOPBACK
from harness.waiting import TIMEOUT_SECONDS
from operations.web import ADMIN, METRICS, fetch, with_admin, with_metrics
from security.session import Session, digest_md5
from security.setups import enforcing, secure_endpoint, start, with_digest_md5, with_tls
from wire.codes import Mode, Op, Perm
from wire.connection import Connection

pytestmark = pytest.mark.ours_only
LISTINGS = ["dump", "wchc", "wchp"]
ONLY_ADA = [(Perm.ALL, "digest", digest_of(b"ada:secret"))]
AS_SUPER = {"Authorization": f"digest {SUPER_CREDENTIAL.decode()}"}
OFFICE = "127.9.9.9"


def hold(client, *paths, **options):
    """Makes each path an ephemeral with a watch, so that every listing has it."""
    for path in paths:
        client.run(create(path, mode=Mode.EPHEMERAL, **options))
        client.do(Op.EXISTS, path, True)


def paths_in(text):
    return set(re.findall(r'(?:^|[\t"])(/[a-z/]+)', text, re.MULTILINE))


def over_http(server, name, headers=None):
    status, body = fetch(server.settings[ADMIN], f"/commands/{name}", headers)
    assert (status, json.loads(body)["error"]) == (200, None)
    return paths_in(body.decode())


@pytest.mark.parametrize("name", LISTINGS)
def test_a_name_takes_read_on_every_ancestor(servers, name):
    server = with_admin(servers.create(Ironkeeper, {}, PROPERTIES)).start()
    with Client(server).as_super() as owner:
        owner.run(create("/vault", acl=ONLY_ADA), create("/vault/open"))
        owner.run(create("/local", acl=[(Perm.READ, "ip", LOOPBACK)]))
        hold(owner, "/plain", "/local/lock", "/vault/lock", "/vault/open/lock")
        hold(owner, "/unreadable", acl=ONLY_ADA)
        public, private = (
            {"/plain", "/local/lock", "/unreadable"},
            {"/vault/lock", "/vault/open/lock"},
        )
        if name != "dump":
            for path in ("/not/yet", "/vault/not/yet", "/vault//odd"):
                owner.ask(Op.EXISTS, path, True)
            public.add("/not/yet")
            private |= {"/vault/not/yet", "/vault//odd"}

        assert paths_in(server.four_letter_word(name)) == public
        assert over_http(server, name) == public
        for header in ("digest ada:wrong", "Basic YWRh"):
            assert over_http(server, name, {"Authorization": header}) == public
        for headers in ({"Authorization": "digest ada:secret"}, AS_SUPER):
            assert over_http(server, name, headers) == public | private


def test_a_caller_who_may_not_use_the_tree_sees_no_name(servers):
    server = with_admin(servers.create(Ironkeeper, enforcing("sasl"), PROPERTIES))
    with_digest_md5(server).start()
    with Session(server.endpoint).log_in(digest_md5("ada")) as owner:
        hold(owner, "/lock")
        for name in LISTINGS:
            assert paths_in(server.four_letter_word(name)) == over_http(server, name) == set()
            assert over_http(server, name, AS_SUPER) == {"/lock"}


def test_a_word_counts_the_certificate_of_its_connection(servers, pki):
    server = start(with_tls(servers.create(Ironkeeper), pki))
    with Session(secure_endpoint(server), pki.tls(pki.ada)) as owner:
        owner.run(create("/vault", acl=[(Perm.ALL, "auth", "")]))
        hold(owner, "/plain", "/vault/lock")
        for identity, expected in [(pki.bob, {"/plain"}), (pki.ada, {"/plain", "/vault/lock"})]:
            with Connection(secure_endpoint(server), pki.tls(identity)) as caller:
                caller.write(b"wchp")
                with caller.socket.makefile() as answer:
                    assert paths_in(answer.read()) == expected


def forwarded(port, path, lines):
    with closing(HTTPConnection(LOOPBACK, port, TIMEOUT_SECONDS)) as connection:
        connection.putrequest("GET", path)
        connection.putheader("Authorization", "ip")
        for line in lines:
            connection.putheader("X-Forwarded-For", line)
        connection.endheaders()
        response = connection.getresponse()
        return response.status, response.read()


@pytest.mark.parametrize(
    ("lines", "is_from_the_office"),
    [
        ([f"{OFFICE}, 127.0.0.2"], False),
        ([OFFICE, "127.0.0.2"], False),
        ([f"{OFFICE},"], False),
        ([f"127.0.0.2, {OFFICE}"], True),
        (["127.0.0.2", f"caf\xe9, ::ffff:{OFFICE}"], True),
    ],
)
def test_the_last_forwarded_address_is_the_callers(servers, lines, is_from_the_office):
    settings = {
        "IPAuthenticationProvider.usexforwardedfor": "true",
        "ironkeeper.treeBrowser": "true",
    }
    server = with_metrics(with_admin(servers.create(Ironkeeper, settings, PROPERTIES))).start()
    port, expected = server.settings[ADMIN], 200 if is_from_the_office else 403
    with Client(server).as_super() as owner:
        owner.run(create("/office"))
        hold(owner, "/office/lock")
        for path in ("/", "/office"):
            owner.do(Op.SET_ACL, path, [(Perm.ALL, "ip", OFFICE)], -1)
        assert forwarded(port, "/commands/snapshot", lines)[0] == expected
        assert forwarded(port, "/status/node", lines)[0] == expected
        assert (
            b"/office/lock" in forwarded(port, "/commands/dump", lines)[1]
        ) == is_from_the_office
        # The setting vouches for a proxy before the AdminServer alone.
        assert forwarded(server.settings[METRICS], "/status/node", lines)[0] == 403
