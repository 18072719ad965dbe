"""Java's metrics are exported, with its values for the same work, or the manual says why not."""

import re

import pytest

from ensemble.client import Client, create, delete, set_data
from harness import Ensemble, Ironkeeper, JavaZooKeeper, wait_until
from harness.programs import ROOT
from harness.servers import NewerJavaZooKeeper
from operations.web import command, with_admin
from wire.codes import OPEN_ACL, Err, Mode, Op
from wire.messages import request

pytestmark = pytest.mark.ours_only
PROPERTIES = {
    "zookeeper.enforceQuota": "true",
    "zookeeper.extendedTypesEnabled": "true",
    "zookeeper.ensembleAuthName": "ours",
    "zookeeper.authProvider.ensemble": (
        "org.apache.zookeeper.server.auth.EnsembleAuthenticationProvider"
    ),
}
PART = re.compile(r"^(avg|min|max|cnt|sum|p50|p95|p99|p999)_")
KEY = re.compile(r"^(shop|zookeeper|\d)_")
WRITES = 14


def work(server):
    """With its session, that makes `WRITES` transactions. The reads set watches that all fire."""
    with Client(server) as client:
        for name in (b"ours", b"", None):
            client.do(Op.AUTH, 0, "ensemble", name)
        assert client.ask(Op.EXISTS, "/shop", True).err == Err.NO_NODE
        for write in [
            create("/shop", b"12345"),
            create("/zookeeper/quota/shop"),
            create(
                "/zookeeper/quota/shop/zookeeper_limits", b"count=-1,bytes=90=;countHardLimit=3"
            ),
            create("/zookeeper/quota/shop/zookeeper_stats", b"count=0,bytes=0"),
        ]:
            client.run(write)
        client.do(Op.GET_CHILDREN, "/shop", True)
        client.run(create("/shop/one", bytes(10)))
        client.do(Op.CREATE_TTL, "/shop/ttl", b"", OPEN_ACL, Mode.TTL, 600_000)
        assert client.error_of(create("/shop/refused")) == Err.QUOTA_EXCEEDED
        assert client.error_of(delete("/shop/missing")) == Err.NO_NODE
        client.do(Op.GET_DATA, "/shop/one", True)
        client.run(set_data("/shop/one", bytes(30)))
        client.do(Op.EXISTS, "/shop/ttl", True)
        client.do(Op.GET_CHILDREN2, "/shop", False)
        reads = [request(op, "/shop", False) for op in (Op.GET_DATA, Op.GET_CHILDREN)]
        client.do(Op.MULTI_READ, *reads, request(Op.GET_DATA, "/shop/missing", False))
        client.run(delete("/shop/ttl"))
        client.do(Op.MULTI, set_data("/shop", b"1"), create("/shop/two"))
        client.do(Op.SET_ACL, "/shop", OPEN_ACL, -1)
        for read in [
            request(Op.GET_ACL, "/shop"),
            request(Op.GET_ALL_CHILDREN_NUMBER, "/shop"),
            request(Op.GET_EPHEMERALS, "/"),
            request(Op.ADD_WATCH, "/none", 0),
            request(Op.CHECK_WATCHES, "/none", 3),
            request(Op.REMOVE_WATCHES, "/none", 3),
            request(Op.SET_WATCHES, 0, [], [], []),
            request(Op.SYNC, "/"),
            request(Op.WHO_AM_I),
            request(Op.PING),
            request(Op.CLOSE_SESSION),
        ]:
            client.run(read)
        assert len(client.events) == 4 and client.ends()


def observe(servers, kind):
    """Each member's `monitor`, after work through the follower."""
    ensemble = Ensemble(servers, [kind] * 2, properties=PROPERTIES, observers=[kind])
    for member in ensemble.members.values():
        with_admin(member)
        if kind is not Ironkeeper:  # Java would time only one ACK in a thousand.
            member.properties["zookeeper.leader.ackLoggingFrequency"] = 1
    ensemble.start(1, 2, 3)
    work(ensemble[1])
    members = {"follower": ensemble[1], "leader": ensemble[2], "observer": ensemble[3]}

    def is_settled():
        counts = [it.mntr()["zk_cnt_propagation_latency"] for it in members.values()]
        return counts == [str(WRITES)] * 3

    wait_until(is_settled, "every member has counted the writes")
    seen = {role: command(server, "monitor") for role, server in members.items()}
    servers.clear()
    return seen


@pytest.fixture(scope="module")
def ours(module_servers):
    return observe(module_servers, Ironkeeper)


@pytest.fixture(scope="module")
def newer(module_servers):
    return observe(module_servers, NewerJavaZooKeeper)


@pytest.fixture(scope="module")
def java(module_servers):
    return observe(module_servers, JavaZooKeeper)


def metric_of(key, monitor):
    is_summary = PART.sub("cnt_", key) in monitor
    return KEY.sub("", PART.sub("", key) if is_summary else key)


def metrics(seen):
    return {metric_of(key, monitor) for monitor in seen.values() for key in monitor}


def not_exported():
    section = (ROOT / "docs/metrics.md").read_text().split("## What is not exported")[1]
    names = [row.split("|")[1] for row in section.splitlines() if row.startswith("| `")]
    return set(re.findall(r"`(\w+)`", " ".join(names)))


def test_each_of_javas_metrics_is_exported_or_the_manual_says_why_not(ours, java, newer):
    assert (metrics(java) | metrics(newer)) - metrics(ours) == not_exported()


@pytest.mark.parametrize("role", ["leader", "follower", "observer"])
def test_the_keys_of_an_exported_metric_are_javas(ours, newer, role):
    absent = not_exported()
    javas = {key for key in newer[role] if metric_of(key, newer[role]) not in absent}
    # We have no sizes before the first reply, and an observer acknowledges nothing.
    javas -= {key for key in javas if key.endswith("response_size") and newer[role][key] == -1}
    javas -= {key for key in javas if key.endswith("_3_learner_handler_qp_size")}
    assert {key for key in ours[role] if "ironkeeper" not in key} ^ javas == set()


@pytest.mark.parametrize(
    ("role", "pattern"),
    [
        ("follower", r"op_count_\w+|ensemble_auth_\w+|watch_bytes"),
        ("follower", r"\w+_node_\w+_watch_count|ttl_node_\w+"),
        ("follower", r"\w*shop_\w+_per_namespace"),
        ("follower", r"learner_\w+_received_count|cnt_\w*(proposal|propagation)\w*_latency"),
        ("leader", r"\w*shop_\w+_per_namespace|op_count_\w+"),
        ("leader", r"cnt_\w+_ack_latency|cnt_proposal_\w*latency|proposal_count"),
        ("leader", r"sum_sync_processor_batch_size|sync_processor_request_queued"),
        (
            "leader",
            r"request_commit_queued|cnt_close_session_prep_time|cnt_leader_unavailable_time",
        ),
        (
            "observer",
            r"\w*shop_\w+_per_namespace|learner_\w+_received_count|cnt_\w*propagation_latency",
        ),
    ],
)
def test_the_same_work_gives_javas_values(ours, newer, role, pattern):
    absent = not_exported()
    keys = [key for key in newer[role] if re.fullmatch(pattern, key) and key not in absent]
    expected = {key: newer[role][key] for key in keys}
    assert any(expected.values())
    assert {key: ours[role].get(key) for key in keys} == pytest.approx(expected, abs=0.001)


def test_every_stage_has_counted_each_write(ours):
    for role, monitor in ours.items():
        counts = [
            monitor["cnt_sync_processor_queue_and_flush_time_ms"],
            monitor["cnt_write_commitproc_time_ms"],
            monitor["cnt_write_final_proc_time_ms"],
            monitor["sum_write_commit_proc_issued"],
            monitor["cnt_local_write_committed_time_ms"]
            + monitor["cnt_server_write_committed_time_ms"],
        ]
        assert counts == [WRITES] * 5, role
        assert monitor["outstanding_changes_queued"] == monitor["outstanding_changes_removed"] > 0
    assert ours["follower"]["cnt_local_write_committed_time_ms"] == WRITES
    assert ours["leader"]["cnt_prep_process_time"] == WRITES


def test_ack_latency_shows_which_follower_is_slow(servers):
    ensemble = Ensemble(servers, [Ironkeeper] * 3)
    ensemble[1].settings |= {"flushDelay": 300, "maxWriteQueuePollTime": 300}
    leader = ensemble.form()[3]
    with Client(leader) as client:
        client.run(set_data("/", b""))
    wait_until(lambda: leader.mntr().get("zk_cnt_1_ack_latency") == "2", "the slow one has both")
    slow, quick, quorum = (
        int(leader.mntr()[f"zk_max_{it}_ack_latency"]) for it in (1, 2, "quorum")
    )
    assert slow >= 300 and slow > quorum >= quick
    assert int(ensemble[1].mntr()["zk_max_sync_processor_queue_and_flush_time_ms"]) >= 300


def test_a_start_counts_what_it_replays_and_a_read_what_it_had_to_load(servers):
    server = servers.start(Ironkeeper)
    with Client(server) as client:
        client.run(create("/a"), create("/a/b"), create("/c"))
    server.kill()
    assert server.start().mntr()["zk_sum_startup_txns_loaded"] == "4"

    with Client(server) as client:
        for op in [Op.GET_DATA, Op.GET_CHILDREN]:
            for _ in range(3):
                client.ask(op, f"/unknown-{op}", False)
    names = ["hits", "misses"]
    keys = [f"zk_response_packet_{op}cache_{it}" for op in ["", "get_children_"] for it in names]
    wait_until(lambda: [server.mntr()[it] for it in keys] == ["2", "1"] * 2, "each missed once")


def test_the_throttles_count_what_they_hold_up_and_a_write_the_reads_behind_it(servers):
    limits = {
        "request_throttle_max_requests": 1,
        "connection_throttle_tokens": 5,
        "connection_throttle_fill_time": 600_000,
    }
    properties = {f"zookeeper.{name}": value for name, value in limits.items()}
    server = servers.start(Ironkeeper, properties=properties)
    with Client(server) as client:
        client.run(*[set_data("/", b"")] * 2, *[request(Op.GET_DATA, "/", False)] * 3)
    mntr = server.mntr()
    assert mntr["zk_cnt_request_throttle_queue_time_ms"] == "2"
    assert int(mntr["zk_request_throttle_wait_count"]) > 0
    assert mntr["zk_sum_reads_after_write_in_session_queue"] == "3"
    assert mntr["zk_cnt_connection_token_deficit"] == "1"
    assert 0 < int(mntr["zk_max_connection_token_deficit"]) <= 5
