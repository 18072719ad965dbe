"""The ensemble under each application."""

import pytest

from harness import Ensemble


def pytest_itemcollected(item):
    item.add_marker("long")


@pytest.fixture(scope="module")
def ensemble(module_servers, kind):
    return Ensemble(module_servers, [kind] * 3).form()
