import json
import tarfile
from pathlib import Path

import pytest

from differential.values import CONFIG
from ensemble.agreement import agreed_tree
from ensemble.client import Client, create, delete
from formats import sample
from formats.sample import EXPECTED, FLAGS, MEMBER, PARTS, SETTINGS, VOTER, describe
from harness import Ensemble, Ironkeeper, wait_until
from harness.maintenance import answer
from migration.tools import inspect, run_on
from wire.codes import Op
from wire.handshake import ConnectRequest

pytestmark = pytest.mark.ours_only

EMPTY = 1
HERE = Path(__file__).parent
QUICK_REAPING = FLAGS | {"znode.container.checkIntervalMs": 50}


def unpack_and_check(archive, server):
    with tarfile.open(archive) as tar:
        tar.extractall(server.directory, filter="data")
    assert "The data is whole" in run_on(server, "check").stdout
    return json.loads((server.directory / EXPECTED).read_text())


def assert_standalone_opens(servers, archive):
    server = servers.create(Ironkeeper, SETTINGS, QUICK_REAPING)
    expected = unpack_and_check(archive, server)
    assert describe(server.start()) == expected["tree"]
    assert_goes_on(server, expected)


def assert_member_opens(servers, archive):
    ensemble = Ensemble(servers, [Ironkeeper] * 3, SETTINGS, QUICK_REAPING)
    server = ensemble[MEMBER]
    expected = unpack_and_check(archive, server)
    assert sample.has_lz4_table(server)
    assert epochs(server) == (4, 3)

    unpack_and_check(archive, ensemble[VOTER])
    (ensemble[VOTER].data_dir / "myid").write_text(f"{VOTER}\n")
    assert ensemble.start(VOTER, MEMBER) == MEMBER
    assert epochs(server) == (5, 5)
    # The empty voter is sent the whole log, so every sealed segment is read.
    ensemble.start(EMPTY)
    assert ensemble[EMPTY].catch_ups() == ["DIFF"]
    # The configuration names this run's ports.
    assert describe(server) | {CONFIG: None} == expected["tree"] | {CONFIG: None}
    assert_goes_on(server, expected)
    agreed_tree(ensemble)


def epochs(server):
    summary = inspect(server)
    return summary["accepted_epoch"], summary["current_epoch"]


def assert_goes_on(server, expected):
    reach = answer(server, "history")
    earliest, opened = reach["earliest"]["zxid"], reach["latest"]
    tree = inspect(server, "tree", "--data", "--at", opened)
    session, password = expected["session"]
    with Client(server, ConnectRequest(120_000, session, bytes.fromhex(password))) as owner:
        assert owner.session_id == session
        owner.do(Op.CLOSE_SESSION)
    with Client(server) as client:
        for part in PARTS:
            assert not client.latest(f"/{part}/ephemeral")
            client.run(delete(f"/{part}/container/child"))
            wait_until(lambda it=part: not client.latest(f"/{it}/container"), "it is reaped")
            client.run(create(f"/{part}/new"))
            usage = client.do(Op.GET_DATA, f"/zookeeper/quota/{part}/zookeeper_stats", False)[0]
            assert usage.startswith(b"count=7,")
    assert server.digest_mismatches() == 0
    assert inspect(server, "tree", "--data", "--at", opened) == tree
    assert int(earliest, 16) <= int(opened, 16)


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_format_opens(servers, version):
    assert_standalone_opens(servers, HERE / f"{version}.tar.xz")


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_format_opens_in_an_ensemble(servers, version):
    assert_member_opens(servers, HERE / f"{version}-member.tar.xz")


def test_todays_format_opens(servers, tmp_path):
    sample.store_standalone(servers, tmp_path / "today.tar.xz")
    assert_standalone_opens(servers, tmp_path / "today.tar.xz")


def test_todays_format_opens_in_an_ensemble(servers, tmp_path):
    sample.store_member(servers, tmp_path / "today.tar.xz")
    assert_member_opens(servers, tmp_path / "today.tar.xz")
