"""Which names in a certificate fit the host that a member has dialled."""

import socket
from ipaddress import ip_network

import pytest
from cryptography import x509

from harness import Ironkeeper
from harness.mounts import resolving_by
from harness.ports import LOOPBACK
from harness.waiting import TIMEOUT_SECONDS
from security.chains import ONLY_TEAM
from security.peer import dials_into
from security.pki import unchecking
from security.setups import QUICK_REDIAL, ensemble_of, with_quorum_tls

HOST = "zk-1.zk.team.test"
# The values of `fips-mode` under which Java takes a name. We take it under both or neither.
BOTH, NEITHER = {"true", "false"}, set()
NOT_THIS_TEAM = x509.NameConstraints(None, [x509.DNSName("team.test")])
NOT_THIS_HOST = x509.NameConstraints(
    None, [x509.IPAddress(ip_network("127.0.0.0/8")), x509.DNSName(HOST)]
)
NO_ADDRESSES = x509.NameConstraints(
    [x509.DNSName("team.test")], [x509.IPAddress(ip_network("0.0.0.0/0"))]
)
UNREADABLE_NAME = x509.UnrecognizedExtension(
    x509.OID_SUBJECT_ALTERNATIVE_NAME, b"\x30\x0e\x82\x0c\xff.other.test"
)


def other_team(pki):
    constraint = x509.NameConstraints([x509.DNSName("other.test")], None)
    return pki.issue("CN=Another team", is_authority=True, critical=[constraint])


def cases(pki):
    constrained = pki.issue("CN=Team authority", is_authority=True, critical=[ONLY_TEAM])
    uri = x509.SubjectAlternativeName([x509.UniformResourceIdentifier(f"spiffe://{HOST}/a")])
    names = {
        HOST.upper(): BOTH,
        "*.zk.team.test": BOTH,
        "zk-*.zk.team.test": BOTH,
        "z*1.zk.team.test": BOTH,
        "zk-1.*.team.test": BOTH,
        "*.*.team.test": {"true"},
        "zk-1.zk.team.*": {"false"},
        LOOPBACK: {"false"},
        "*.team.test": NEITHER,
        "*": NEITHER,
        "*.*.*.*": NEITHER,
        f"*.{HOST}": NEITHER,
        "zk-2*.zk.team.test": NEITHER,
        "zk-1": NEITHER,
        "127.0.0.9": NEITHER,
    }
    return {name: (pki.issue("CN=x", [name]), modes) for name, modes in names.items()} | {
        "common name": (pki.issue(f"CN={HOST}"), BOTH),
        "common name with a wildcard": (pki.issue("CN=*.zk.team.test"), BOTH),
        "common name that is the address": (pki.issue(f"CN={LOOPBACK}"), {"false"}),
        "common name beside a URI": (pki.issue(f"CN={HOST}", extensions=[uri]), BOTH),
        "common name beside an address": (pki.issue(f"CN={HOST}", ["127.0.0.9"]), {"true"}),
        "common name beside a name": (pki.issue(f"CN={HOST}", ["other.test"]), NEITHER),
        "address as common name beside a name": (pki.issue(f"CN={LOOPBACK}", ["a.test"]), NEITHER),
        "most specific common name": (pki.issue(f"CN={HOST},CN=other"), BOTH),
        "less specific common name": (pki.issue(f"CN=other,CN={HOST}"), NEITHER),
        "common name within a constraint": (pki.make(f"CN={HOST}", constrained), BOTH),
    }


@pytest.mark.parametrize("fips_mode", ["true", pytest.param("false", marks=pytest.mark.long)])
def test_the_names_that_fit(servers, kind, pki, tmp_path, fips_mode):
    hosts = tmp_path / "hosts"
    hosts.write_text(
        f"{LOOPBACK} localhost zk-1.zk.team.test zk-2.zk.team.test zk-3.zk.team.test\n"
    )
    ensemble = ensemble_of(servers, [kind] * 3, {"fips-mode": fips_mode}, "zk-{}.zk.team.test")
    server = with_quorum_tls(ensemble[3], pki)
    server.wrapper = resolving_by(hosts)
    server.properties |= QUICK_REDIAL
    table = cases(pki)
    if kind is Ironkeeper:
        # No constraint is applied to such a common name, so it must not count.
        constrained = pki.issue("CN=Other", is_authority=True, critical=[ONLY_TEAM])
        for name in (LOOPBACK, "*.*.*.*"):
            table[f"{name} past a constraint"] = pki.make(f"CN={name}", constrained), NEITHER
        unreadable = pki.make(f"CN={HOST}", other_team(pki), extensions=[UNREADABLE_NAME])
        table["common name beside an unreadable name"] = unreadable, NEITHER
        barred = pki.issue("CN=Barred", is_authority=True, critical=[NOT_THIS_TEAM])
        for name in (f"{HOST}.", "zk-1.zk.*.test"):
            table[f"{name} past an exclusion"] = pki.make("CN=x", barred, [name]), NEITHER
        barred = pki.issue("CN=Not this host", is_authority=True, critical=[NOT_THIS_HOST])
        for name in ("*.zk.team.test", f"::ffff:{LOOPBACK}"):
            table[f"{name} past an exclusion"] = pki.make("CN=x", barred, [name]), NEITHER
        by_name = pki.issue("CN=Names only", is_authority=True, critical=[NO_ADDRESSES])
        table["wildcard beside an exclusion"] = pki.make("CN=x", by_name, ["*.zk.team.test"]), BOTH
    with socket.create_server((LOOPBACK, ensemble.view[1].election_port)) as listener:
        listener.settimeout(TIMEOUT_SECONDS)
        server.launch()
        taken = {
            name: dials_into(listener, unchecking(identity, listens=True))
            for name, (identity, _) in table.items()
        }
    assert taken == {
        name: bool(modes) if kind is Ironkeeper else fips_mode in modes
        for name, (_, modes) in table.items()
    }
