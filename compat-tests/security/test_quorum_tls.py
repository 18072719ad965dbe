"""TLS between the members."""

import re
import ssl

import pytest

from ensemble.agreement import assert_replicates
from ensemble.churn import Churn
from harness import wait_until
from harness.ports import LOOPBACK, listens
from input.test_peer_ports import TRUSTED
from security.peer import PORTS, endpoint_of, ports_that_hear
from security.pki import EXPIRED, THIS_HOST
from security.rollout import assert_survives_its_leader, roll_out, stay_apart
from security.setups import PEERS_TLS_1_3, ensemble_of, stores, with_quorum_tls

long = pytest.mark.long
# Only so does Java check names with ZooKeeper's own matcher and `allowReverseDnsLookup`.
CHECK_NAMES = {"fips-mode": "false"}
NO_REVERSE_LOOKUP = {"ssl.quorum.allowReverseDnsLookup": "false"}
ONLY_SERVERS_NAMES = {"ssl.quorum.clientHostnameVerification": "false"}


@pytest.fixture
def plan(servers, kind, pki):
    def plan(settings=None, kinds=(kind,) * 3, identity=None, **options):
        ensemble = ensemble_of(servers, kinds, settings, **options)
        return ensemble.configure(with_quorum_tls, pki, identity)

    return plan


def test_an_ensemble_works_over_tls(plan, kinds):
    assert_survives_its_leader(plan(CHECK_NAMES, kinds).form())


@long
def test_a_snapshot_crosses_tls_1_2(plan, kinds):
    ensemble = plan({"ssl.quorum.enabledProtocols": "TLSv1.2"}, kinds)
    ensemble[3].properties["zookeeper.forceSnapshotSync"] = "true"
    assert ensemble.start(2, 3) == 3
    Churn(ensemble[3]).add_ballast()
    ensemble.start(1)
    assert_replicates(ensemble)
    assert ensemble[1].catch_ups()[-1] == "SNAP"


def test_only_a_trusted_certificate_is_heard(plan, pki):
    ensemble = plan(PEERS_TLS_1_3).form()
    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        assert ports_that_hear(ensemble, pki.tls(pki.server, version)) == PORTS
        for identity in (None, pki.foreigner, pki.issue("CN=x", THIS_HOST, days=EXPIRED)):
            assert ports_that_hear(ensemble, pki.tls(identity, version)) == []
    assert ports_that_hear(ensemble) == []
    assert_replicates(ensemble)


@long
def test_a_member_does_not_dial_into_an_untrusted_one(plan, pki):
    """The higher id dials. The foreigner trusts it, so the refusal is the caller's."""
    ensemble = plan()
    ensemble[1].settings |= stores("ssl.quorum", pki, pki.foreigner)
    assert stay_apart(ensemble, 1, 3)


@pytest.mark.parametrize(
    ("settings", "heard"),
    [
        (CHECK_NAMES, ["address", "name", "common name"]),
        (CHECK_NAMES | NO_REVERSE_LOOKUP, ["address"]),
        pytest.param(CHECK_NAMES | ONLY_SERVERS_NAMES, None, marks=long),
        pytest.param(CHECK_NAMES | {"ssl.quorum.hostnameVerification": "false"}, None, marks=long),
        pytest.param({}, ["address", "name", "common name"], marks=pytest.mark.ours_only),
    ],
    ids=["checked", "cve_2026_24281", "only_servers", "unchecked", "fips_mode"],
)
def test_the_names_of_those_who_dial_in(plan, pki, settings, heard):
    callers = {
        "address": pki.issue("CN=x", [LOOPBACK]),
        "name": pki.issue("CN=x", ["other.test", "LocalHost"]),
        "common name": pki.issue("CN=localhost"),
        "outranked common name": pki.issue("CN=localhost", ["other.test"]),
        "other address": pki.issue("CN=x", ["127.0.0.9"]),
        "longer name": pki.issue("CN=x", ["localhost.other.test"]),
    }
    ensemble = plan(settings).form()
    expected = {name: PORTS if name in (heard or callers) else [] for name in callers}
    assert {
        name: ports_that_hear(ensemble, pki.tls(it)) for name, it in callers.items()
    } == expected


@long
@pytest.mark.parametrize(
    ("host", "named", "settings", "is_taken"),
    [
        pytest.param(
            LOOPBACK, "other.test", {"fips-mode": None}, False, marks=pytest.mark.ours_only
        ),
        (LOOPBACK, "other.test", {"ssl.quorum.hostnameVerification": "false"}, True),
        (LOOPBACK, "other.test", {}, False),
        (LOOPBACK, "localhost", {}, True),
        (LOOPBACK, "localhost", NO_REVERSE_LOOKUP, False),
        ("localhost", "localhost", NO_REVERSE_LOOKUP, True),
        ("localhost", LOOPBACK, NO_REVERSE_LOOKUP, True),
    ],
)
def test_the_names_of_those_who_are_dialled(plan, pki, host, named, settings, is_taken):
    identity = pki.issue("CN=x", [named])
    ensemble = plan(CHECK_NAMES | ONLY_SERVERS_NAMES | settings, identity=identity, hosts=host)
    if is_taken:
        assert ensemble.start(2, 3) == 3
    else:
        assert stay_apart(ensemble, 2, 3)


@pytest.mark.ours_only
@pytest.mark.parametrize(
    ("misnamed", "refuser", "setting"),
    [(2, 3, "hostnameVerification"), (3, 2, "clientHostnameVerification")],
)
def test_a_refused_name_names_the_setting_that_checks_it(plan, pki, misnamed, refuser, setting):
    ensemble, remedy = plan({"fips-mode": "true"}), f"ssl.quorum.{setting}"
    ensemble[misnamed].settings |= stores("ssl.quorum", pki, pki.issue("CN=x", ["other.test"]))
    # The higher id dials at once, and needs the other to listen by then.
    ensemble.launch(2)
    wait_until(lambda: listens(endpoint_of(ensemble, "election", 2)), "the election port is open")
    ensemble.launch(3)
    refusal = f"WARN.*certificate is not for {LOOPBACK}.*{remedy}=false"
    wait_until(lambda: re.search(refusal, ensemble[refuser].log()), "the name is refused")
    assert ensemble.nobody_serves()

    ensemble.kill(2, 3)
    ensemble[refuser].settings["ssl.quorum.hostnameVerification"] = "false"
    assert ensemble.start(2, 3) == 3


@long
def test_the_three_steps_of_the_rollout(servers, pki, kinds):
    ensemble, trusted = ensemble_of(servers, kinds, TRUSTED).form(), pki.tls(pki.server)
    steps = [
        (stores("ssl.quorum", pki) | {"portUnification": "true"}, PORTS),
        ({"sslQuorum": "true"}, PORTS),
        ({"portUnification": "false"}, []),
    ]
    for settings, plain in steps:
        roll_out(ensemble, settings)
        leader = ensemble.leader()
        heard = [ports_that_hear(ensemble, tls, leader) for tls in (trusted, None)]
        assert heard == [PORTS, plain]
