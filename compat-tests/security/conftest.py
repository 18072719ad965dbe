"""One set of keys and one realm for the whole run."""

import pytest

from harness import Ironkeeper, JavaZooKeeper
from security.kdc import Kdc
from security.pki import Pki
from security.setups import ensemble_of, start, with_quorum_digest_md5, with_quorum_tls, with_tls


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    return Pki(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="session")
def kdc(tmp_path_factory):
    kdc = Kdc(tmp_path_factory.mktemp("kdc"))
    with kdc.running():
        yield kdc


@pytest.fixture
def tls_server(servers, kind, pki):
    """Starts a server with a secure port. The settings take precedence over the usual ones."""

    def tls_server(settings=None):
        return start(with_tls(servers.create(kind), pki, settings))

    return tls_server


@pytest.fixture(
    params=[
        "ours",
        *(
            pytest.param(name, marks=[pytest.mark.ours_only, pytest.mark.long])
            for name in ("ours_leads_java", "java_leads_ours")
        ),
    ]
)
def kinds(request, kind):
    """Three voters. The last leads, and the election's connections go from it to the others."""
    return {
        "ours": [kind] * 3,
        "ours_leads_java": [JavaZooKeeper, kind, kind],
        "java_leads_ours": [kind, kind, JavaZooKeeper],
    }[request.param]


@pytest.fixture(params=["tls", "sasl"])
def guard(request):
    return request.param


@pytest.fixture
def guarded(servers, pki, guard):
    """Makes an ensemble, not yet started, whose peer ports demand what `guard` names."""

    def guarded(settings=None):
        ensemble = ensemble_of(servers, [Ironkeeper] * 3, settings)
        if guard == "tls":
            return ensemble.configure(with_quorum_tls, pki)
        return ensemble.configure(with_quorum_digest_md5)

    return guarded
