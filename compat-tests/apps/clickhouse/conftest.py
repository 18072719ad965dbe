"""Three servers for each test, so that it starts with an empty tree."""

import pytest

from harness import Ensemble, Ironkeeper, Server, Servers


@pytest.fixture
def ensemble(servers: Servers, kind: type[Server]) -> Ensemble:
    formed = Ensemble(servers, [kind] * 3).form()
    # ClickHouse takes any closed connection for the end of its session.
    return formed.settle() if kind is Ironkeeper else formed
