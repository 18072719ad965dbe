"""A recent ClickHouse, which uses Keeper's extensions, on a follower of three."""

import secrets
from contextlib import closing, contextmanager

import pytest
from kazoo.exceptions import NoAuthError

from apps.clickhouse.embedded import KEEPER_MAPS, Embedded
from apps.clickhouse.recording_relay import RecordingRelay
from apps.outage import leader_dies
from harness import Ensemble, Ironkeeper, JavaZooKeeper, kazoo_session, wait_until
from harness.maintenance import move_leader
from wire.codes import Err

pytestmark = pytest.mark.ours_only

FLAGS_UNDER_ANY_LEADER = {
    "FILTERED_LIST",
    "MULTI_READ",
    "MULTI_WATCHES",
    "PERSISTENT_WATCHES",
    "CREATE_WITH_STATS",
    "LIST_WITH_STAT_AND_DATA",
    "GET_CHILDREN_RECURSIVE",
    "MAX_REQUEST_SIZE",
}
WRITE_FLAGS = {
    "CHECK_NOT_EXISTS",
    "CREATE_IF_NOT_EXISTS",
    "REMOVE_RECURSIVE",
    "CHECK_STAT",
    "TRY_REMOVE",
}
ALL_FLAGS = b"\xff\xf2"
REMOVE_RECURSIVE = 503
# The most nodes that ClickHouse lets one recursive removal take.
REMOVAL_LIMIT = 1000
SHARD = "/tables/shard"
VISITS = f"{SHARD}/visits"
ROWS = 3000
LARGE_BYTES = 400_000


@pytest.fixture
def follower(ensemble):
    """It advertises the flags for writes once every member has joined."""
    with kazoo_session(ensemble[1].address) as client:
        wait_until(lambda: client.get("/keeper/feature_flags")[0] == ALL_FLAGS, "every flag is on")
    assert ensemble[1].mode() == "follower"
    return ensemble[1]


@pytest.fixture
def tree(follower):
    """Another client of the same member, which therefore sees all that ClickHouse has done."""
    with kazoo_session(follower.address) as client:
        yield client


@contextmanager
def in_one_session(directory, endpoint, **options):
    """ClickHouse hides many a wrong answer by trying again in a new session."""
    with Embedded(directory, endpoint, options) as clickhouse:
        yield clickhouse
        assert len(clickhouse.sessions()) == 1
        assert clickhouse.count_of("ZooKeeperHardwareExceptions") == 0


@pytest.fixture
def clickhouse(follower, tmp_path):
    with in_one_session(tmp_path, follower.endpoint) as clickhouse:
        yield clickhouse


def create_map(clickhouse):
    clickhouse.sql("CREATE TABLE map (k UInt64, v String) ENGINE = KeeperMap('/map') PRIMARY KEY k")


def fill_map(clickhouse, rows):
    """Each insert is one multi, which must fit in a request."""
    for start in range(0, rows, ROWS):
        numbers = f"numbers({start}, {min(ROWS, rows - start)})"
        clickhouse.sql(f"INSERT INTO map SELECT number, toString(number * 7) FROM {numbers}")
    return {key: str(key * 7) for key in range(rows)}


def read_map(clickhouse, condition="true"):
    rows = (row.split("\t") for row in clickhouse.sql(f"SELECT k, v FROM map WHERE {condition}"))
    return {int(key): value for key, value in rows}


def use_a_map(clickhouse):
    create_map(clickhouse)
    expected = fill_map(clickhouse, ROWS)
    assert read_map(clickhouse) == expected
    assert read_map(clickhouse, f"k IN (1, {ROWS}, 2, {ROWS + 1})") == {1: "7", 2: "14"}
    assert read_map(clickhouse, f"k = {ROWS}") == {}

    # One multi both sets a node and creates one.
    clickhouse.sql(f"INSERT INTO map VALUES (0, 'replaced'), ({ROWS}, 'added')")
    clickhouse.sql("ALTER TABLE map UPDATE v = 'updated' WHERE k % 10 = 1")
    clickhouse.sql("DELETE FROM map WHERE k % 10 = 2")
    expected |= {0: "replaced", ROWS: "added"} | dict.fromkeys(range(1, ROWS, 10), "updated")
    assert read_map(clickhouse) == {key: each for key, each in expected.items() if key % 10 != 2}

    # Without the flag, ClickHouse would have read the rows one by one.
    assert clickhouse.count_of("ZooKeeperMultiRead") > 0
    clickhouse.sql("DROP TABLE map SYNC")


def create_replica(clickhouse, name):
    """chdb opens no port for other replicas, so the table takes no inserts."""
    engine = f"ReplicatedMergeTree('{VISITS}', '{name}')"
    clickhouse.sql(f"CREATE TABLE {name} (id UInt64) ENGINE = {engine} ORDER BY id")


def serial_ids(clickhouse, count, series="orders"):
    """One block takes its ids in one write, so each row is a block."""
    query = f"SELECT generateSerialID('{series}') FROM numbers({count})"
    return [int(row) for row in clickhouse.sql(f"{query} SETTINGS max_block_size = 1")]


def test_every_advertised_flag_is_enabled(clickhouse):
    create_map(clickhouse)
    assert clickhouse.enabled_flags() == FLAGS_UNDER_ANY_LEADER | WRITE_FLAGS


def test_keeper_map(clickhouse, tree):
    use_a_map(clickhouse)
    assert tree.get_children(KEEPER_MAPS) == []


def test_serial_ids(clickhouse):
    assert serial_ids(clickhouse, 50) == list(range(50))
    assert serial_ids(clickhouse, 2, "invoices") == [0, 1]
    assert serial_ids(clickhouse, 2) == [50, 51]


def test_transactions(clickhouse, tree):
    clickhouse.sql("CREATE TABLE orders (id UInt64) ENGINE = MergeTree ORDER BY id")
    for number, end in enumerate(["COMMIT", "ROLLBACK", "COMMIT"]):
        for statement in ["BEGIN TRANSACTION", f"INSERT INTO orders VALUES ({number})", end]:
            clickhouse.sql(statement)
    assert clickhouse.sql("SELECT id FROM orders ORDER BY id") == ["0", "2"]
    assert len(tree.get_children("/clickhouse/txn/log")) >= 2


def test_replicated_tables_are_created_and_removed(clickhouse, tree):
    for name in ("ann", "bob"):
        create_replica(clickhouse, name)
    assert sorted(tree.get_children(f"{VISITS}/replicas")) == ["ann", "bob"]
    clickhouse.sql("DROP TABLE ann SYNC")
    assert tree.get_children(f"{VISITS}/replicas") == ["bob"]
    clickhouse.sql("DROP TABLE bob SYNC")
    assert tree.get_children(SHARD) == []


def test_a_drop_of_more_than_one_recursive_removal_takes(follower, tree, tmp_path):
    """A KeeperMap would not do: ClickHouse deletes its rows in batches, whatever the flags."""
    with (
        closing(RecordingRelay(follower.endpoint)) as relay,
        in_one_session(tmp_path, relay.endpoint) as clickhouse,
    ):
        create_replica(clickhouse, "ann")
        locks = tree.transaction()
        for number in range(REMOVAL_LIMIT):
            locks.create(f"{VISITS}/temp/abandonable_lock-{number}")
        locks.commit()
        clickhouse.sql("DROP TABLE ann SYNC")
        assert relay.errors_of(REMOVE_RECURSIVE) == {Err.OK, Err.NOT_EMPTY}
    assert tree.get_children(SHARD) == []


def test_too_large_an_insert_is_refused_by_clickhouse_itself(clickhouse):
    create_map(clickhouse)
    with pytest.raises(AssertionError, match=r"Request size \d+ exceeds limit 1048575"):
        clickhouse.sql("INSERT INTO map SELECT number, repeat('x', 1000) FROM numbers(2000)")
    expected = fill_map(clickhouse, 10)
    assert read_map(clickhouse) == expected


@pytest.mark.parametrize(
    ("settings", "protocol_version"),
    [(["use_xid_64"], 11), (["use_compression"], 10), (["use_xid_64", "use_compression"], 11)],
    ids=["xid_64", "compression", "both"],
)
def test_options_of_the_handshake(follower, tmp_path, settings, protocol_version):
    options = dict.fromkeys(settings, "true")
    with (
        closing(RecordingRelay(follower.endpoint)) as relay,
        in_one_session(tmp_path, relay.endpoint, **options) as clickhouse,
    ):
        create_map(clickhouse)
        # After a refusal the client would have come back without compression.
        [requests], [replies] = relay.requests, relay.replies
        assert int.from_bytes(requests[4:8]) == protocol_version

        def store_large_values(value):
            """Together they make a reply that is longer than a compressed block."""
            clickhouse.sql("TRUNCATE TABLE map")
            for number in range(3):
                row = f"SELECT concat('{number}', {value}) AS v"
                clickhouse.sql(f"INSERT INTO map SELECT cityHash64(v), v FROM ({row})")
            rows = clickhouse.sql("SELECT length(v), cityHash64(v) = k FROM map")
            assert rows == [f"{LARGE_BYTES + 1}\t1"] * 3

        store_large_values(f"repeat('x', {LARGE_BYTES})")
        for passed in (len(requests), len(replies)):
            if "use_compression" in settings:
                assert passed < LARGE_BYTES / 10
            else:
                assert passed > LARGE_BYTES * 3
        # Compression makes these longer.
        store_large_values(f"randomString({LARGE_BYTES})")
        clickhouse.sql("DROP TABLE map SYNC")
        use_a_map(clickhouse)
    assert "refusing a client" not in follower.log()


def test_tracing_is_refused_by_name(follower, tmp_path):
    setting = "pass_opentelemetry_tracing_context"
    with Embedded(tmp_path, follower.endpoint, {setting: "true"}) as clickhouse:
        with pytest.raises(AssertionError, match="All connection tries failed"):
            serial_ids(clickhouse, 1)
        assert not clickhouse.sessions()
    wait_until(lambda: setting in follower.log(), "the server's log names the setting")


def test_an_identity_and_a_root(follower, tree, tmp_path):
    identity = f"clickhouse:{secrets.token_hex()}"
    tree.create("/shop")
    with in_one_session(tmp_path, follower.endpoint, identity=identity, root="/shop") as clickhouse:
        use_a_map(clickhouse)
        assert clickhouse.enabled_flags() == FLAGS_UNDER_ANY_LEADER | WRITE_FLAGS
    assert sorted(tree.get_children("/")) == ["shop", "zookeeper"]
    with pytest.raises(NoAuthError):
        tree.get_children(f"/shop{KEEPER_MAPS}")
    tree.add_auth("digest", identity)
    assert tree.get_children(f"/shop{KEEPER_MAPS}") == []


def test_work_goes_on_when_only_our_leader_dies(ensemble, clickhouse, tree):
    def third_member_dies(path):
        move_leader(ensemble[3], "--to", 3)
        return leader_dies(ensemble, path)

    with third_member_dies(KEEPER_MAPS):
        create_map(clickhouse)
    with third_member_dies(KEEPER_MAPS):
        expected = fill_map(clickhouse, 3 * ROWS)
    assert read_map(clickhouse) == expected
    with third_member_dies("/clickhouse/series"):
        # A write that took effect twice would leave a gap.
        assert serial_ids(clickhouse, 200) == list(range(200))
    with third_member_dies(f"{KEEPER_MAPS}/map/data"):
        clickhouse.sql("DROP TABLE map SYNC")
    assert tree.get_children(KEEPER_MAPS) == []
    create_replica(clickhouse, "ann")
    # ClickHouse removes this part of the table recursively.
    with third_member_dies(f"{VISITS}/temp"):
        clickhouse.sql("DROP TABLE ann SYNC")
    assert tree.get_children(SHARD) == []


def test_while_java_leads_only_the_flags_for_reads_are_enabled(servers, tmp_path):
    mixed = Ensemble(servers, [Ironkeeper, Ironkeeper, JavaZooKeeper]).form()
    with in_one_session(tmp_path, mixed[1].endpoint) as clickhouse:
        use_a_map(clickhouse)
        assert clickhouse.enabled_flags() == FLAGS_UNDER_ANY_LEADER
    assert mixed.leader() == 3
    with kazoo_session(mixed[3].address) as client:
        client.sync("/")
        assert client.get_children(KEEPER_MAPS) == []
