"""Ensembles, and the ways to mix the two kinds of server in them."""

from typing import NamedTuple

import pytest

from differential import deviations, values
from harness import Ensemble, JavaZooKeeper, Server

PROPERTIES = {
    "zookeeper.DigestAuthenticationProvider.superDigest": values.digest_of(values.SUPER_CREDENTIAL),
    "zookeeper.extendedTypesEnabled": "true",
    # In KiB. Java's default is 64 MiB for each log file.
    "zookeeper.preAllocSize": 256,
    **deviations.JAVA_PROPERTIES,
}


class Mix(NamedTuple):
    """The kinds of three voters, in the order of their ids. `Ensemble.form` makes the last lead."""

    learner: type[Server]
    bystander: type[Server]
    leader: type[Server]


# With `--server java` all three are the same ensemble, so one is enough.
@pytest.fixture(
    params=[
        "ours_leads_ours",
        pytest.param("ours_leads_java", marks=pytest.mark.ours_only),
        pytest.param("java_leads_ours", marks=pytest.mark.ours_only),
    ]
)
def mix(request, kind):
    return {
        "ours_leads_ours": Mix(kind, kind, kind),
        "ours_leads_java": Mix(JavaZooKeeper, kind, kind),
        "java_leads_ours": Mix(kind, kind, JavaZooKeeper),
    }[request.param]


@pytest.fixture
def plan(servers):
    """Makes an ensemble that is not yet started, from the arguments of `Ensemble`."""

    def plan(voters, settings=None, properties=None, *, observers=()):
        properties = PROPERTIES | (properties or {})
        return Ensemble(servers, voters, settings, properties, observers=observers)

    return plan
