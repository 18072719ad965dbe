"""Demanding an id, super users, and the settings of the other schemes."""

import base64
import hashlib

import pytest

from ensemble.client import create, set_data
from security.session import Session, digest_md5
from security.setups import (
    AUTH_PACKAGE,
    enforcing,
    ensemble_of,
    secure_endpoint,
    start,
    with_digest_md5,
    with_tls,
)
from wire.codes import Err, Op, Perm
from wire.connection import ClosedError
from wire.messages import request

REQUIRE_SASL = {"sessionRequireClientSASLAuth": "true"}
ENSEMBLE_SCHEME = {"authProvider.ensemble": f"{AUTH_PACKAGE}.EnsembleAuthenticationProvider"}


def assert_turned_away(session, sent):
    assert session.error_of(sent) == Err.AUTHENTICATION_REQUIRED
    assert session.ends()


@pytest.mark.parametrize("settings", [REQUIRE_SASL, enforcing("sasl")], ids=["old_key", "new_keys"])
def test_nothing_is_served_before_sasl(servers, kind, settings):
    endpoint = with_digest_md5(servers.create(kind, settings)).start().endpoint
    for sent in [
        create("/early"),
        request(Op.GET_DATA, "/", True),
        request(Op.MULTI_READ, request(Op.GET_CHILDREN, "/", False)),
        request(Op.SET_WATCHES, 0, ["/"], [], []),
        request(Op.WHO_AM_I),
        request(Op.PING),
    ]:
        with Session(endpoint) as session:
            session.do(Op.AUTH, 0, "digest", b"ada:any")
            session.do(Op.SASL, b"")
            assert_turned_away(session, sent)
    with Session(endpoint).log_in(digest_md5("ada")) as ada:
        assert ada.latest("/early") is None


def test_a_failed_exchange_ends_the_connection_whatever_else_is_allowed(servers, kind):
    settings = REQUIRE_SASL | {"allowSaslFailedClients": "true"}
    with Session(with_digest_md5(servers.create(kind, settings)).start().endpoint) as session:
        assert session.try_sasl(digest_md5("ada", "wrong")).err == Err.AUTHENTICATION_REQUIRED
        assert session.ends()


@pytest.mark.ours_only
def test_writes_behind_a_failed_exchange_are_not_carried_out(servers, kind):
    endpoint = with_digest_md5(servers.create(kind)).start().endpoint
    with Session(endpoint) as session:
        session.send(request(Op.SASL, b""), request(Op.SASL, b"wrong"), create("/behind"))
        assert [session.reply().err for _ in range(2)] == [Err.OK, Err.AUTH_FAILED]
        assert session.ends()
    with Session(endpoint) as other:
        assert other.latest("/behind") is None


def test_any_one_of_the_listed_schemes_is_enough(servers, kind, pki):
    settings = enforcing("sasl, x509") | {"ssl.clientAuth": "want"}
    server = start(with_digest_md5(with_tls(servers.create(kind), pki, settings)))
    with (
        Session(secure_endpoint(server), pki.tls(pki.ada)) as certified,
        Session(server.endpoint).log_in(digest_md5("ada")) as logged_in,
        Session(secure_endpoint(server), pki.tls()) as nobody,
    ):
        assert certified.may_read("/") and logged_in.may_read("/")
        assert_turned_away(nobody, create("/a"))


def test_any_digest_will_do_when_that_scheme_is_listed(servers, kind):
    endpoint = servers.start(kind, enforcing("digest")).endpoint
    with Session(endpoint) as made_up, Session(endpoint) as nobody:
        made_up.do(Op.AUTH, 0, "digest", b"any:thing")
        assert made_up.may_read("/")
        assert_turned_away(nobody, create("/a"))


def test_super_users_pass_every_acl_through_a_follower(servers, kinds, pki):
    settings = {
        "X509AuthenticationProvider.superUser": "CN=ada,O=Acme",
        "superUser": "nobody",
        "superUser.second": "ada",
    }
    ensemble = ensemble_of(servers, kinds, settings)
    follower = with_digest_md5(with_tls(ensemble[1], pki))
    for sid in (2, 3):
        with_digest_md5(with_tls(ensemble[sid], pki))
    ensemble.form()
    callers = {
        Session(secure_endpoint(follower), pki.tls(pki.ada)): Err.OK,
        Session(secure_endpoint(follower), pki.tls(pki.bob)): Err.NO_AUTH,
        Session(follower.endpoint).log_in(digest_md5("ada")): Err.OK,
        Session(follower.endpoint).log_in(digest_md5("bob")): Err.NO_AUTH,
    }
    for session, expected in callers.items():
        with session:
            path = session.create_for("ip", "127.9.9.9")
            tried = [request(Op.GET_DATA, path, False), set_data(path, b"")]
            assert [session.error_of(each) for each in tried] == [expected] * 2
            assert session.error_of(set_data(session.create_for("auth", ""), b"")) == Err.OK


def test_a_client_that_names_another_ensemble_is_disconnected(servers, kind):
    endpoint = servers.start(kind, ENSEMBLE_SCHEME | {"ensembleAuthName": "red, blue"}).endpoint
    with Session(endpoint) as session:
        for name in (b"red", b"blue", b""):
            session.do(Op.AUTH, 0, "ensemble", name)
        assert session.ids("ensemble") == []
        for scheme in ("ensemble", "auth"):
            assert (
                session.error_of(create("/a", acl=[(Perm.ALL, scheme, "red")])) == Err.INVALID_ACL
            )
        with pytest.raises(ClosedError):
            session.ask(Op.AUTH, 0, "ensemble", b"green")
            session.ask(Op.PING)


def test_an_ensemble_without_a_name_takes_any(servers, kind):
    with Session(servers.start(kind, ENSEMBLE_SCHEME).endpoint) as session:
        session.do(Op.AUTH, 0, "ensemble", b"green")
        assert session.may_read("/")


@pytest.mark.parametrize(("java_name", "name"), [("SHA-256", "sha256"), ("SHA3-256", "sha3_256")])
def test_the_digest_scheme_may_use_another_hash(servers, kind, java_name, name):
    def digest(user):
        return (
            f"{user}:{base64.b64encode(hashlib.new(name, f'{user}:pw'.encode()).digest()).decode()}"
        )

    settings = {
        "DigestAuthenticationProvider.digestAlg": java_name,
        "DigestAuthenticationProvider.superDigest": digest("super"),
    }
    with Session(servers.start(kind, settings).endpoint) as session:
        for path, user in [
            (session.create_for("digest", digest("ada")), "ada"),
            (session.create_for("ip", "127.9.9.9"), "super"),
        ]:
            assert not session.may_read(path)
            session.do(Op.AUTH, 0, "digest", f"{user}:pw".encode())
            assert session.may_read(path)
