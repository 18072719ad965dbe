"""The scripts in bin, the image's entry point, systemd's notification and the deployment files."""

import json
import os
import socket
import subprocess

import pytest
import yaml

from harness import Ensemble, Ironkeeper, free_port, wait_until
from harness.programs import ROOT, ironkeeper_binary
from harness.waiting import TIMEOUT_SECONDS

pytestmark = pytest.mark.ours_only


def environment(**more):
    path = f"{ROOT / 'bin'}:{ROOT / 'conf'}:{os.environ['PATH']}"
    return os.environ | {"IRONKEEPER_BIN": str(ironkeeper_binary()), "PATH": path} | more


def zk_server(server, verb, **variables):
    variables = environment(ZOO_LOG_DIR=str(server.directory), **variables)
    command = ["zkServer.sh", "--config", server.directory, verb]
    result = subprocess.run(
        command, env=variables, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    assert f"Using config: {server.config_file}\n" in result.stderr
    return result.returncode, result.stdout


def test_the_verbs_of_zk_server(servers):
    server = servers.create(Ironkeeper, {"4lw.commands.whitelist": None})
    server.write_config()
    server.config_file.write_text("\ufeff" + server.config_file.read_text(), newline="\r\n")
    (server.directory / "java.env").write_text(
        "SERVER_JVMFLAGS=-Dzookeeper.4lw.commands.whitelist=ruok"
    )
    found = f"Client port found: {server.port}. Client address: {server.host}. Client SSL: false.\n"
    pid_file = server.data_dir / "zookeeper_server.pid"
    assert zk_server(server, "start", ZOO_DATADIR_AUTOCREATE_DISABLE="1")[0] == 1
    try:
        assert zk_server(server, "start") == (0, "Starting zookeeper ... STARTED\n")
        pid = pid_file.read_text()
        wait_until(server.mode, "it serves")
        assert server.four_letter_word("ruok") == "imok"
        assert zk_server(server, "start") == (
            1,
            f"Starting zookeeper ... already running as process {pid}.\n",
        )
        assert zk_server(server, "status") == (0, f"{found}Mode: standalone\n")
        assert zk_server(server, "restart")[0] == 0 and pid_file.read_text() != pid
    finally:
        whole = server.config_file.read_bytes()
        server.config_file.write_bytes(whole + b"tickTime=broken\n")
        assert zk_server(server, "stop") == (0, "Stopping zookeeper ... STOPPED\n")
        server.config_file.write_bytes(whole)
    assert zk_server(server, "status") == (
        1,
        f"{found}Error contacting service. It is probably not running.\n",
    )
    assert "no zookeeper to stop" in zk_server(server, "stop")[1]
    assert zk_server(server, "version")[1].startswith("Apache ZooKeeper, version 3.9.7-ironkeeper-")
    assert zk_server(server, "dance") == (0, "")
    with socket.create_server(server.endpoint):
        assert zk_server(server, "start") == (1, "Starting zookeeper ... FAILED TO START\n")
        assert zk_server(server, "start-foreground")[0] == 1


def initialize(server, *options):
    command = ["zkServer-initialize.sh", f"--configfile={server.config_file}", *options]
    return subprocess.run(command, env=environment(), capture_output=True, text=True)


def test_initializing_lets_members_found_an_ensemble_and_deletes_no_data(servers):
    ensemble = Ensemble(servers, [Ironkeeper] * 3, {"db.autocreate": "false"})
    for sid, server in ensemble.members.items():
        server.write_config()
        (server.data_dir / "myid").unlink()
        assert initialize(server, "--myid", "9").returncode == 0
        assert initialize(server, f"--myid={sid}").returncode == 1
        assert initialize(server, f"--myid={sid}", "--force").returncode == 0
    ensemble.form()
    assert ensemble[1].stop() == 0
    refusal = initialize(ensemble[1], "--myid=9", "--force")
    assert refusal.returncode == 1 and "There is data in" in refusal.stderr
    assert initialize(ensemble[1], "--dance").returncode == 1
    ensemble.start(1)


class Container(Ironkeeper):
    """It starts as the StatefulSet's pod does."""

    def command(self, flags):
        [workload] = [
            it
            for it in yaml.safe_load_all((ROOT / "conf/kubernetes.yaml").read_text())
            if it["kind"] == "StatefulSet"
        ]
        return workload["spec"]["template"]["spec"]["containers"][0]["command"]

    def write_config(self):
        pass


def test_the_entry_point_forms_an_ensemble_from_the_variables(servers):
    ensemble = Ensemble(servers, [Container] * 3)
    for sid, server in ensemble.members.items():
        (server.data_dir / "myid").unlink()
        server.wrapper = ["unshare", "--user", "--map-user=1000"]
        server.environment = environment(
            HOSTNAME=f"ironkeeper-{sid - 1}",
            ZOO_CONF_DIR=str(server.directory),
            ZOO_DATA_DIR=str(server.data_dir),
            ZOO_DATA_LOG_DIR=str(server.data_log_dir),
            ZOO_SERVERS=" ".join(map(ensemble.line, ensemble.members)),
            ZOO_ADMINSERVER_ENABLED="false",
            ZOO_4LW_COMMANDS_WHITELIST="srvr, conf",
            ZOO_CFG_EXTRA="minSessionTimeout=123 maxSessionTimeout=45678",
        )
    ensemble.form()
    ensemble[2].environment["ZOO_TICK_TIME"] = "999"
    assert ensemble[2].stop() == 0
    ensemble.start(2)
    lines = set(ensemble[2].four_letter_word("conf").splitlines())
    assert {"serverId=2", "tickTime=2000", "minSessionTimeout=123", "initLimit=5"} <= lines


def test_the_compose_file_mounts_what_exists():
    services = yaml.safe_load((ROOT / "conf/compose.yaml").read_text())["services"]
    sources = [it.split(":")[0] for each in services.values() for it in each["volumes"]]
    files = [ROOT / "conf" / it for it in sources if it.startswith(".")]
    assert len(files) == 4 and all(it.exists() for it in files)
    assert [services[f"zoo{sid}"]["environment"]["ZOO_MY_ID"] for sid in "123"] == list("123")
    for file in ROOT.glob("grafana/provisioning/*/*.yml"):
        assert yaml.safe_load(file.read_text())["apiVersion"] == 1


def test_systemd_hears_when_the_port_is_open_and_the_log_may_be_json(servers):
    name = f"ironkeeper-test-{free_port()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"/tmp/{name}")
        systemd.settimeout(TIMEOUT_SECONDS)
        variables = {
            "NOTIFY_SOCKET": f"/tmp/{name}",
            "IRONKEEPER_LOG_FORMAT": "json",
            "ZOO_LOG_LEVEL": "INFO",
        }
        try:
            server = servers.create(Ironkeeper, environment=variables).launch()
            assert systemd.recv(100) == b"READY=1\n"
        finally:
            os.unlink(f"/tmp/{name}")
    assert server.mode() == "standalone"
    assert "serving clients" in [json.loads(line)["message"] for line in server.log().splitlines()]


def test_a_taken_election_port_gives_exit_code_14(servers):
    ensemble = Ensemble(servers, [Ironkeeper] * 3, {"electionPortBindRetry": 1})
    with socket.create_server(ensemble.view[1].endpoints[1]):
        assert ensemble[1].launch().wait() == 14
