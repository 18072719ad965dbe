"""Each way of installing serves zkCli, with the checkout and every build cache hidden."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import Ironkeeper
from harness.mounts import hiding
from harness.programs import ROOT, ironkeeper_binary, java_client

pytestmark = [pytest.mark.ours_only, pytest.mark.long]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
HOUR = 3600


def assert_serves(servers, binary):
    kind = type(
        "Installed", (Ironkeeper,), {"command": lambda it, _: [binary, "serve", it.config_file]}
    )
    server = servers.start(kind, wrapper=hiding(ROOT, CACHE))
    shell = [*java_client("org.apache.zookeeper.ZooKeeperMain"), "-server", server.address]
    answer = subprocess.run(
        shell, input="create /a hello\nget /a\nquit\n", capture_output=True, text=True, check=True
    )
    assert "hello" in answer.stdout.splitlines()
    return server


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    subprocess.run([ROOT / "scripts/dist.sh", ironkeeper_binary(), directory], check=True)
    return directory


def test_the_tarball(servers, dist, tmp_path):
    subprocess.run(
        ["tar", "xf", *dist.glob("*.tar.gz"), "--strip-components=1"], cwd=tmp_path, check=True
    )
    server = assert_serves(servers, tmp_path / "bin/ironkeeper")
    status = [tmp_path / "bin/zkServer.sh", "status", server.config_file]
    assert b"Mode: standalone" in subprocess.check_output(status, env={"PATH": os.defpath})


def test_the_debian_package(servers, dist, tmp_path):
    subprocess.run(["dpkg-deb", "--extract", *dist.glob("*.deb"), tmp_path / "root"], check=True)
    assert_serves(servers, tmp_path / "root/usr/bin/ironkeeper")
    assert "dataDir=/var/lib/ironkeeper\n" in (tmp_path / "root/etc/ironkeeper/zoo.cfg").read_text()


@pytest.mark.timeout(2 * HOUR)
def test_cargo_install(servers, tmp_path):
    """It compiles RocksDB."""
    subprocess.run(["git", "clone", "--quiet", "--bare", ROOT, tmp_path / "origin"], check=True)
    install = [
        "cargo",
        "install",
        "--locked",
        "--root",
        tmp_path,
        "--git",
        f"file://{tmp_path}/origin",
        "ironkeeper",
    ]
    subprocess.run([*hiding(ROOT, CACHE), *install], cwd=tmp_path, check=True)
    assert_serves(servers, tmp_path / "bin/ironkeeper")
