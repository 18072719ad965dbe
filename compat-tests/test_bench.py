"""The load generator, and the benchmarks around it. Nothing here depends on a speed."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from benchmark.bystander.cases import CASES
from benchmark.bystander.table import CaseResult
from benchmark.bystander.trial import Trial
from benchmark.clusters import Cluster
from benchmark.generator import Generator
from benchmark.results import PER_SECOND, Result, load
from harness import Ironkeeper, kazoo_session
from harness.programs import QUICK_JVM, ROOT, ironkeeper_binary
from harness.waiting import TIMEOUT_SECONDS

SMALL = {"connections": 4, "nodes": 200, "warm_up": 0}


@pytest.fixture(scope="module")
def server(module_servers, kind):
    return module_servers.start(kind)


def command(server, options):
    small = "--connections 4 --nodes 200 --warm-up 0 --json"
    return [ironkeeper_binary(), "bench", server.address, *f"{small} {options}".split()]


def assert_clean(server):
    with kazoo_session(server.address) as client:
        assert not client.exists("/ironkeeper-bench")


@pytest.mark.parametrize(
    "workload",
    [
        "read",
        "write --value-size 1024",
        "multi --changing-values",
        "mixed",
        "mixed --rate 500",
        "mixed --directory-size 30 --working-set 50",
        "create",
        "create-delete",
        "multi",
        "batch-read --batch-size 50",
        "drop-table --table-size 250",
        "drop-table --table-size 250 --recursive",
        "lock --history 250",
        "watch",
        "hold --watches 60",
    ],
)
def test_a_workload_loads_the_server_and_cleans_up(server, workload):
    before = int(server.srvr()["Received"])
    in_flight = 1 if workload.startswith(("lock", "watch", "batch", "drop")) else 4
    options = f"--duration 0.5 --in-flight {in_flight} --workload {workload}"
    report = json.loads(subprocess.check_output(command(server, options), timeout=TIMEOUT_SECONDS))
    assert 0 < report["requests"] <= int(server.srvr()["Received"]) - before
    assert 0 < report["latency_us"]["p50"] <= report["latency_us"]["p99"]
    assert_clean(server)


@pytest.mark.parametrize("workload", ["create-delete --rate 4", "lock", "watch", "hold"])
def test_an_interrupted_run_cleans_up(server, workload):
    options = f"--duration 600 --workload {workload}"
    with subprocess.Popen(command(server, options), stderr=subprocess.PIPE, text=True) as bench:
        next(line for line in bench.stderr if line.startswith(("Warming up", "Holding")))
        bench.send_signal(signal.SIGINT)
        assert bench.stderr.read().endswith("error: interrupted\n")
    assert_clean(server)


def test_an_open_loop_counts_a_stall_against_every_request_that_it_holds_up(server):
    options = {**SMALL, "root": "/stall", "in_flight": 1, "rate": 200, "duration": 1}
    with Generator([server.address], **options) as generator:
        generator.wait_for("Warming up")
        server.pause()
        time.sleep(1)
        server.resume()
        report = generator.report()
    assert report["requests"] == 200
    # A closed loop would have had only four slow requests.
    assert report["latency_us"]["p90"] > 200_000


def test_the_lock_history_is_made_once(server):
    options = {**SMALL, "root": "/history", "workload": "lock", "history": 1234, "duration": 0.5}
    with kazoo_session(server.address) as client:
        holders = 0
        for _ in range(2):
            with Generator([server.address], **options) as generator:
                # The first holder has nobody to take over from.
                holders += generator.report()["requests_with_warm_up"] + 1
            assert client.exists("/history/0").cversion == 2 * (1234 + holders)


def test_a_failover_is_timed_only_when_the_leader_changes(servers, kind):
    cluster = Cluster(servers, kind, 3, QUICK_JVM)
    with (
        Generator(cluster.addresses, **SMALL, workload="failover", duration=0.1) as generator,
        pytest.raises(RuntimeError, match="the leader did not change"),
    ):
        generator.report()
    assert cluster.fail_over(nodes=200).report["requests"] == 1


@pytest.mark.parametrize(
    ("unit", "ours", "java", "ratio", "is_met"),
    [(PER_SECOND, 30, 10, 3, True), (PER_SECOND, 10, 20, 0.5, False), (" ms", 10, 40, 4, True)],
)
def test_a_result_knows_which_way_is_better(unit, ours, java, ratio, is_met):
    figures = {"ironkeeper": [1, ours, 1000], "java": [java]}
    result = Result("name", "title", unit, wanted_ratio=3, figures=figures)
    assert (result.ratio, result.is_met) == (ratio, is_met)


def run_module(name, *arguments):
    return subprocess.check_output(
        [sys.executable, "-m", f"benchmark.{name}", *arguments],
        env=os.environ | {"PYTHONPATH": str(ROOT / "compat-tests")},
        text=True,
    )


@pytest.mark.ours_only
def test_the_speed_benchmark_prints_saves_and_draws(tmp_path):
    saved, chart = tmp_path / "speed.json", tmp_path / "speed.svg"
    options = (
        "--rows lone-write,acl-reads --servers 1 --rounds 1 --seconds 0.5 --nodes 100 "
        f"--java-warm-up 1 --java-heap 200m --json {saved}"
    )
    table = run_module("speed", *options.split())
    (result,) = load(saved)
    assert result.limit > 0 and result.ratio > 0
    assert 0 < result.serial_shares[0] < 1
    (case,) = json.loads(saved.read_text())["bystander"]
    assert case["title"] in table
    for who in "ironkeeper", "java":
        assert case["outcomes"][who]["write_seconds"] > 0
    assert f"| {result.title} | {' | '.join(result.cells().values())} |" in table
    run_module("chart", chart, saved)
    assert result.title in ElementTree.parse(chart).getroot().itertext()


@pytest.mark.ours_only
def test_a_case_reports_an_election_and_a_load_that_never_ends(servers):
    def stop_the_leader(clients, _):
        leader = clients.members_with_bystanders.pop()
        stranded = clients.causer(leader)

        def load():
            leader.pause()
            stranded.receive()

        return load

    # A member that takes a snapshot closes its connections.
    quick = {"tickTime": 100, "initLimit": 100, "syncLimit": 20, "forceSnapshotSync": "true"}
    case = replace(CASES[0], scenario=stop_the_leader, settings=quick, patience_seconds=1)
    with Trial(servers, Ironkeeper, 3, case) as trial:
        outcome = trial.measure(trial.set_up())
    assert outcome.failure == "unfinished after 1 s"
    # The bystander that writes on each follower, and the idle client.
    assert outcome.elections > 0 and outcome.others_closed >= 3
    assert not CaseResult("name", "title", 3, outcomes={"ironkeeper": outcome}).is_met
