import json
import tarfile
from pathlib import Path

import pytest

from ensemble.client import Client, create, delete
from formats.sample import FLAGS, PARTS, SETTINGS, describe, store
from harness import Ironkeeper, wait_until
from wire.codes import Op
from wire.handshake import Hello

pytestmark = pytest.mark.ours_only


def assert_opens(servers, archive):
    flags = FLAGS | {"znode.container.checkIntervalMs": 50}
    server = servers.create(Ironkeeper, SETTINGS, flags)
    with tarfile.open(archive) as tar:
        tar.extractall(server.directory, filter="data")
    expected = json.loads((server.directory / "expected.json").read_text())
    assert describe(server.start()) == expected["tree"]

    session, password = expected["session"]
    with Client(server, Hello(120_000, session, bytes.fromhex(password))) as owner:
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


@pytest.mark.parametrize("version", [1])
def test_a_released_format_opens(servers, version):
    assert_opens(servers, Path(__file__).with_name(f"{version}.tar.xz"))


def test_todays_format_opens(servers, tmp_path):
    store(servers, tmp_path / "today.tar.xz")
    assert_opens(servers, tmp_path / "today.tar.xz")
