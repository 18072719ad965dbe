"""Prometheus's counters only rise, and its quantiles are near the truth."""

import re
import time
from itertools import pairwise
from socket import create_connection

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ensemble.client import Client, create, set_data
from ensemble.conftest import PROPERTIES
from ensemble.test_catch_up import FORCED_SNAP
from harness import Ensemble, Ironkeeper, wait_until
from operations.test_commands import SUPER
from operations.web import ADMIN, METRICS, command, fetch, with_admin, with_metrics
from security.pki import THIS_HOST, Pki
from security.setups import secure_endpoint, with_tls
from wire.codes import Op
from wire.messages import request

pytestmark = pytest.mark.ours_only
# Java calls them gauges, but dashboards take their rates.
PACKETS = {"packets_received", "packets_sent"}
MISSES = "ironkeeper_cache_misses_total"


def samples(server):
    page = fetch(server.settings[METRICS], "/metrics")[1].decode()
    for family in text_string_to_metric_families(page):
        for sample in family.samples:
            yield family.type, sample


def counters(server):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for kind, sample in samples(server)
        if (kind != "gauge" or sample.name in PACKETS) and "quantile" not in sample.labels
    }


def quantiles(server, name):
    return {
        sample.labels["quantile"]: sample.value
        for _, sample in samples(server)
        if sample.name == name
    }


def assert_none_fell(before, after):
    assert {key: (old, after[key]) for key, old in before.items() if after[key] < old} == {}


def work(server):
    with Client(server) as client:
        client.run(*[set_data("/", b"")] * 20)
        for number in range(20):
            client.ask(Op.EXISTS, f"/missing-{number}", False)
    wait_until(lambda: server.mntr()["zk_cnt_readlatency"] == "20", "the reads are counted")


@pytest.mark.parametrize("way", ["word", "command"])
def test_a_reset_clears_srvr_and_mntr_but_no_counter(servers, way):
    server = with_admin(with_metrics(servers.create(Ironkeeper))).start()
    work(server)
    before, medians = counters(server), quantiles(server, "readlatency")
    for name in ("srst", "crst"):
        if way == "word":
            server.four_letter_word(name)
        else:
            assert command(server, name)["error"] is None
    assert_none_fell(before, counters(server))
    assert quantiles(server, "readlatency") == medians != {}

    cleared = ["cnt_updatelatency", "p99_updatelatency", "cnt_fsynctime", "max_latency"]
    assert [server.mntr()[f"zk_{name}"] for name in cleared] == ["0"] * len(cleared)
    assert server.srvr()["Latency min/avg/max"] == "0/0.0000/0"
    assert int(server.srvr()["Received"]) < 20
    work(server)
    assert counters(server)["readlatency_count",] == 40


def test_a_reset_of_connections_keeps_when_they_were_made(servers):
    server = servers.create(Ironkeeper).start()

    def established():
        return re.findall(r"est=(\d+)", server.four_letter_word("cons"))

    with Client(server):
        [before] = established()
        wait_until(lambda: time.time() * 1000 > int(before) + 1, "the clock moves on")
        server.four_letter_word("crst")
        assert established() == [before]


def test_a_restore_takes_no_counter_back(servers):
    server = with_admin(with_metrics(servers.create(Ironkeeper, properties=PROPERTIES))).start()
    port = server.settings[ADMIN]
    backup = fetch(port, "/commands/snapshot", SUPER)[1]
    wait_until(lambda: "took a snapshot" in server.log(), "the backup is over")
    work(server)
    before = counters(server)
    assert before[MISSES,] >= 20
    assert fetch(port, "/commands/restore", SUPER, backup)[0] == 200
    assert_none_fell(before, counters(server))


def test_a_snap_takes_no_counter_back(servers):
    limits = {"syncLimit": 5, "ironkeeper.cacheSizeMb": 0}
    ensemble = Ensemble(servers, [Ironkeeper] * 3, FORCED_SNAP | limits, PROPERTIES)
    follower = with_metrics(ensemble[1])
    ensemble.form()
    work(follower)
    before, catch_ups = counters(follower), len(follower.catch_ups())
    assert before[MISSES,] >= 20
    follower.pause()
    wait_until(lambda: ensemble[3].mntr()["zk_learners"] == "1", "the leader drops it")
    with Client(ensemble[3]) as client:
        client.run(*(create(f"/missed-{number}", bytes(5000)) for number in range(20)))
    follower.resume()
    wait_until(lambda: follower.catch_ups()[catch_ups:] and follower.mode(), "it has caught up")
    assert follower.catch_ups()[-1] == "SNAP"
    assert_none_fell(before, counters(follower))


def test_quantiles_are_within_five_percent(servers):
    """The rise of the sum gives each write's exact time."""
    delay = {"flushDelay": 1000, "maxWriteQueuePollTime": 32}
    server = with_metrics(servers.create(Ironkeeper, delay)).start()
    sums = [0]
    with Client(server) as client:
        for number in range(1, 12):
            # One write is slower, so that the greatest time does not give the median away.
            parts = [set_data("/", b"")] * (10_000 if number == 1 else 1)
            client.run(request(Op.MULTI, *parts))
            wait_until(lambda n=number: counters(server)["updatelatency_count",] == n, "it counts")
            sums.append(counters(server)["updatelatency_sum",])
    times = sorted(later - earlier for earlier, later in pairwise(sums))
    expected = {"0.5": times[5], "0.9": times[9], "0.99": times[10]}
    assert quantiles(server, "updatelatency") == pytest.approx(expected, rel=0.05)


def test_each_certificate_has_its_days_left_also_after_a_renewal(servers, tmp_path):
    pki, store = Pki(tmp_path), tmp_path / "keys.pem"
    store.write_bytes(pki.issue("CN=old", THIS_HOST, days=(-1, 10)).store.read_bytes())
    server = with_metrics(with_tls(servers.create(Ironkeeper), pki))
    server.settings |= {"ssl.keyStore.location": store, "client.certReload": "true"}
    server.start()

    def days_left():
        each = [it for _, it in samples(server) if it.name == "ironkeeper_certificate_days_left"]
        return {(it.labels["store"], it.labels["subject"]): round(it.value) for it in each}

    authority = {("ssl.trustStore", "CN=Authority"): 365}
    assert days_left() == {("ssl.keyStore", "CN=old"): 10} | authority
    pki.issue("CN=new", THIS_HOST, days=(-1, 90)).store.replace(store)
    wait_until(lambda: days_left() == {("ssl.keyStore", "CN=new"): 90} | authority, "it is new")


def test_a_tls_handshake_is_outstanding_until_it_ends(servers, tmp_path):
    pki = Pki(tmp_path)
    server = with_tls(servers.create(Ironkeeper), pki).start()

    def await_outstanding(count):
        wait_until(lambda: server.mntr()["zk_outstanding_tls_handshake"] == str(count), "it counts")

    with create_connection(secure_endpoint(server)) as first:
        with create_connection(secure_endpoint(server)):
            await_outstanding(2)
        await_outstanding(1)
        with pki.tls(pki.ada).wrap_socket(first):
            await_outstanding(0)
