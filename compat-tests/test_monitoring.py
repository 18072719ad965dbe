"""Four-letter words and metrics, read by the tools that operators use."""

import json
import subprocess
from contextlib import suppress
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from harness import Ironkeeper, free_port, kazoo_session, wait_until
from harness.ports import LOOPBACK
from harness.programs import tool
from harness.waiting import PATIENCE_SECONDS

PROMETHEUS_PROVIDER = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider"

# What `populate` leaves. An empty tree counts five nodes.
GAUGES = {"znode_count": 7, "ephemerals_count": 1, "watch_count": 1, "global_sessions": 1}


def populate(client):
    client.create("/a", b"data")
    client.create("/b", ephemeral=True)
    client.get("/a", watch=lambda _event: None)


def http_get(url):
    with build_opener(ProxyHandler({})).open(url, timeout=PATIENCE_SECONDS) as response:
        return response.read().decode()


@pytest.fixture(scope="module")
def server(module_servers, kind):
    server = module_servers.start(kind)
    with kazoo_session(server.address) as client:
        populate(client)
        yield server


@pytest.fixture
def metrics_address(servers):
    port = free_port()
    settings = {
        "metricsProvider.className": PROMETHEUS_PROVIDER,
        "metricsProvider.httpHost": LOOPBACK,
        "metricsProvider.httpPort": port,
    }
    with kazoo_session(servers.start(Ironkeeper, settings).address) as client:
        populate(client)
        yield f"{LOOPBACK}:{port}"


@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
def test_ruok(server, ending):
    assert server.four_letter_word(f"ruok{ending}") == "imok"


def test_srvr(server):
    answer = server.srvr()
    assert answer["Zookeeper version"].startswith("3.9.")
    assert (answer["Mode"], answer["Zxid"], answer["Node count"]) == ("standalone", "0x3", "7")
    assert int(answer["Received"]) >= 4


def test_mntr(server):
    answer = server.mntr()
    assert answer["zk_server_state"] == "standalone"
    assert {name: int(answer[f"zk_{name}"]) for name in GAUGES} == GAUGES


def test_the_go_client_parses_srvr(servers):
    """It cannot parse Java 3.9's own answer, whose date has another form."""
    server = servers.start(Ironkeeper)
    command = [tool("clients/go"), server.address, "srvr"]
    stats = json.loads(subprocess.check_output(command, timeout=PATIENCE_SECONDS))
    assert stats["Version"].startswith("3.9.5-ironkeeper-")
    assert stats["NodeCount"] == 5


@pytest.mark.parametrize(
    ("whitelist", "refused"), [(None, ["ruok", "mntr"]), ("isro, ruok", ["mntr"])]
)
def test_the_whitelist_always_allows_srvr(servers, kind, whitelist, refused):
    server = servers.start(kind, {"4lw.commands.whitelist": whitelist})
    for word in ["srvr", "ruok", "mntr"]:
        refusal = f"{word} is not executed because it is not in the whitelist.\n"
        assert (server.four_letter_word(word) == refusal) == (word in refused)


def test_metrics_have_zookeepers_names(metrics_address):
    families = text_string_to_metric_families(http_get(f"http://{metrics_address}/metrics"))
    values = {sample.name: sample.value for family in families for sample in family.samples}
    assert {name: values[name] for name in GAUGES} == GAUGES
    for name in [
        "num_alive_connections",
        "packets_sent",
        "approximate_data_size",
        "fsynctime_count",
    ]:
        assert values[name] > 0


def test_prometheus_scrapes_the_server(metrics_address, tmp_path):
    address = f"{LOOPBACK}:{free_port()}"
    job = {
        "job_name": "ironkeeper",
        "scrape_interval": "500ms",
        "static_configs": [{"targets": [metrics_address]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))

    def query(expression):
        with suppress(OSError):  # Prometheus is still starting.
            answer = http_get(f"http://{address}/api/v1/query?{urlencode({'query': expression})}")
            return [float(series["value"][1]) for series in json.loads(answer)["data"]["result"]]

    command = [
        tool("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=prometheus",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen(command, cwd=tmp_path) as prometheus:
        try:
            scraped = wait_until(lambda: query("znode_count"), "Prometheus has scraped")
        finally:
            prometheus.kill()
    assert scraped == [GAUGES["znode_count"]]
