"""The script behind `make cluster`."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from harness import kazoo_session
from harness.ports import LOOPBACK, free_ports
from harness.programs import ROOT, ironkeeper_binary
from harness.waiting import TIMEOUT_SECONDS


@contextmanager
def cluster(directory, first_port):
    """Runs the script as a terminal would, and ends it with Ctrl-C."""
    environment = {"CLUSTER_PORT": str(first_port), "IRONKEEPER_BIN": str(ironkeeper_binary())}
    transcript = directory / "transcript.txt"
    with transcript.open("w") as output:
        script = subprocess.Popen(
            [ROOT / "scripts/cluster.sh"],
            cwd=directory,
            env=os.environ | environment,
            stdout=output,
            stderr=output,
            process_group=0,
        )
    try:
        yield
        os.killpg(script.pid, signal.SIGINT)
        assert script.wait(TIMEOUT_SECONDS) == 0
        text = transcript.read_text()
        pids = re.findall(r"is process (\d+)", text)
        assert [Path("/proc", pid).exists() for pid in pids] == [False] * 3
        assert set(re.findall(r"^\[(\d)\] ", text, re.MULTILINE)) == {"1", "2", "3"}
    finally:
        with suppress(ProcessLookupError):
            os.killpg(script.pid, signal.SIGKILL)
        print(transcript.read_text())


@pytest.mark.ours_only
def test_three_servers_share_a_tree_stop_at_ctrl_c_and_keep_their_data(tmp_path):
    ports = free_ports(9)
    first, *others = [f"{LOOPBACK}:{port}" for port in ports[:3]]
    with cluster(tmp_path, ports[0]), kazoo_session(first) as client:
        client.create("/a", b"data")
    assert sorted(os.listdir(tmp_path / "data/cluster")) == ["1", "2", "3"]
    with cluster(tmp_path, ports[0]):
        for address in others:
            with kazoo_session(address) as client:
                assert client.get("/a")[0] == b"data"
