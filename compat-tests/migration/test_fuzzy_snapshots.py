"""A snapshot that Java took under load is not restored by itself. Once, it got only a warning."""

import re

import pytest

from ensemble.client import Client, create, set_data
from harness import Ironkeeper, JavaZooKeeper
from migration.conftest import standalone
from migration.tools import everything, inspect, run, run_on
from operations.test_commands import SUPER
from operations.web import ADMIN, fetch, with_admin
from wire.codes import Op
from wire.messages import request

PATHS = [f"/node-{number}" for number in range(2000)]
ROUNDS = 40


def versions(source):
    return {row["version"] for row in inspect(source, "tree") if row["path"] in PATHS}


@pytest.fixture(scope="module", params=["true", "false"], ids=["digest", "no_digest"])
def fuzzy(request, module_servers):
    """A killed Java server, and a snapshot of it that holds part of a multi."""
    properties = {"zookeeper.snapCount": 4, "zookeeper.digest.enabled": request.param}
    java = standalone(module_servers, JavaZooKeeper, properties=properties).start()
    raise_all = multi_on_all(lambda path: set_data(path, b""))
    seen = set()
    with Client(java) as client:
        client.run(multi_on_all(create))
        for _ in range(ROUNDS):
            client.run(*[raise_all] * 10)
            for file in sorted(set(java.data_dir.glob("version-2/snapshot.*")) - seen):
                is_whole = run("inspect", file, code=None).returncode == 0
                seen |= {file} if is_whole else set()
                if is_whole and len(versions(file)) > 1:
                    java.kill()
                    return java, file
    raise AssertionError("Java has taken no fuzzy snapshot")


def multi_on_all(operation):
    return request(Op.MULTI, *map(operation, PATHS))


def test_an_import_is_refused_and_names_the_better_source(servers, fuzzy):
    java, file = fuzzy
    ours = standalone(servers, Ironkeeper)
    refusal = run_on(ours, "import", file, code=3).stderr
    assert re.search("is fuzzy.*dataDir.*--log-dir.*--allow-fuzzy", refusal)
    assert everything(ours) == {}

    run_on(ours, "import", file, "--allow-fuzzy")
    assert versions(ours) == versions(file)
    run_on(ours, "import", java.data_dir, "--log-dir", java.data_log_dir, "--replace")
    assert len(versions(ours)) == 1
    assert "mixes earlier and later states" in run("inspect", file).stderr


@pytest.mark.parametrize("fuzzy", ["true"], ids=["digest"], indirect=True)
def test_the_restore_command_refuses_it_too(servers, fuzzy):
    settings = {"admin.rateLimiterIntervalInMS": 0}
    ours = with_admin(standalone(servers, Ironkeeper, settings)).start()
    port, content = ours.settings[ADMIN], fuzzy[1].read_bytes()
    with Client(ours) as client:
        client.run(create("/ours"))
    status, answer = fetch(port, "/commands/restore", SUPER, content)
    assert status == 400 and b"allowFuzzy=true" in answer
    ours.wait_until_serving()
    with client.move_to(ours) as client:
        assert client.latest("/ours")

    assert fetch(port, "/commands/restore?allowFuzzy=true", SUPER, content)[0] == 200
    with Client(ours) as client:
        assert client.latest(PATHS[0]) and not client.latest("/ours")
