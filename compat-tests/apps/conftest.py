"""The ensemble under each application."""

import pytest

from harness import Ensemble, Server, Servers

pytest.register_assert_rewrite("apps.kafka", "apps.solr")


def pytest_itemcollected(item: pytest.Item) -> None:
    item.add_marker("long")


@pytest.fixture(scope="module")
def ensemble(module_servers: Servers, kind: type[Server]) -> Ensemble:
    return Ensemble(module_servers, [kind] * 3).form()
