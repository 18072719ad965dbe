"""The first start on Java's files, and the way back."""

import os
import shutil
from itertools import count

import pytest

from ensemble.churn import Churn
from ensemble.client import Client, create
from harness import Ironkeeper, JavaZooKeeper, free_port, wait_until
from harness.marks import long
from harness.servers import NewerJavaZooKeeper, OlderJavaZooKeeper
from migration.conftest import OFTEN_SNAPSHOTS, standalone
from migration.tools import (
    FENCE,
    assert_same,
    copy_data,
    directories,
    everything,
    inspect,
    java_files,
    kill_at,
    newest,
    own_tree,
    run_on,
)
from migration.traffic import remove_empty_logs, write_until_killed

OLD_TTL_NODES = {"zookeeper.emulate353TTLNodes": "true"}


def java_version(version):
    return type(f"Java-{version}", (JavaZooKeeper,), {"jars": f"jars-{version}"})


def keep_only_the_first_snapshot(server):
    for snapshot in server.data_dir.glob("version-2/snapshot.*"):
        if snapshot.name.split(".")[1] != "0":
            snapshot.unlink()


def assert_converts(servers, java, keeper, successor=JavaZooKeeper):
    """Ours loads the tree that `java` loads, and `successor` then loads it from ours."""
    ours = copy_data(java, standalone(servers, Ironkeeper, properties=java.properties))
    files = java_files(ours)
    # Java can get ACLs wrong as it replays over a fuzzy snapshot, so it starts from the empty one.
    keep_only_the_first_snapshot(java)
    remove_empty_logs(java)
    expected = own_tree(java.start())
    java.kill()

    actual = own_tree(ours.start())
    assert ours.digest_mismatches() == 0
    assert java_files(ours) == files
    keeper.move_to(ours).close()
    if expected["/zookeeper"].stat.num_children == 1:
        # 3.4 has no /zookeeper/config. We always have one, as every later ensemble does.
        assert actual.pop("/zookeeper").stat.num_children == 2
        del expected["/zookeeper"]
    assert_same(actual, expected)

    expected = own_tree(ours)
    ours.kill()
    run_on(ours, "export")
    back = servers.succeed(ours, successor).start()
    assert_same(own_tree(back), expected)
    assert "Digests are not matching" not in back.log()
    keeper.move_to(back).close()


@pytest.mark.parametrize(
    ("release", "method"),
    [
        *((JavaZooKeeper, method) for method in ("", "gz", "snappy")),
        *(long(NewerJavaZooKeeper, method) for method in ("gz", "snappy")),
        (NewerJavaZooKeeper, ""),
    ],
)
def test_a_directory_killed_under_load(servers, release, method):
    properties = OFTEN_SNAPSHOTS | {"zookeeper.snapshot.compression.method": method}
    java = standalone(servers, release, properties=properties).start()
    keeper = write_until_killed(java)
    assert newest(java, "snapshot").name.endswith(method)
    assert_converts(servers, java, keeper, release)


@pytest.mark.long
@pytest.mark.parametrize("snapshots", [3, 8])
@pytest.mark.parametrize(
    "version", ["3.4.14", "3.5.3-beta", "3.5.10", "3.6.4", "3.7.2", "3.8", "3.9", "3.10"]
)
def test_every_version(servers, version, snapshots):
    recent = {"3.8": OlderJavaZooKeeper, "3.9": JavaZooKeeper, "3.10": NewerJavaZooKeeper}
    kind = recent.get(version) or java_version(version)
    properties = OFTEN_SNAPSHOTS | (OLD_TTL_NODES if version == "3.5.3-beta" else {})
    java = standalone(servers, kind, properties=properties).start()
    assert java.srvr()["Zookeeper version"].startswith(version)
    keeper = write_until_killed(java, extended=version != "3.4.14", snapshots=snapshots)
    assert_converts(servers, java, keeper)


def test_a_log_that_a_kill_has_left_empty(servers):
    java = standalone(servers, OlderJavaZooKeeper, properties=OFTEN_SNAPSHOTS).start()
    keeper = write_until_killed(java)
    newest(java, "log").with_name("log.ffffff").touch()
    assert_converts(servers, java, keeper)


def test_a_round_trip_keeps_every_node_and_session(servers, killed_java):
    ours = copy_data(killed_java, standalone(servers, Ironkeeper))
    # The second export follows a conversion of the first.
    views = [("tree", "--data"), ("sessions",)]
    before = [inspect(ours, *view) for view in views]
    for _ in range(2):
        ours.start().stop()
        run_on(ours, "export")
        assert inspect(ours)["source"] == "Java ZooKeeper's files"
        assert [inspect(ours, *view) for view in views] == before
    assert all(len(view) > 3 for view in before)


def test_a_server_without_digests_can_go_back(servers):
    ours = standalone(servers, Ironkeeper, {"digest.enabled": "false"}).start()
    with Client(ours) as client:
        client.run(create("/kept"))
    ours.stop()
    run_on(ours, "export")
    assert "/kept" in own_tree(servers.succeed(ours, JavaZooKeeper).start())


def as_sole_member(server):
    """It converts as a member does, with the end of Java's log left open."""
    ports = f"{free_port()}:{free_port()}"
    limits = {"initLimit": 10, "syncLimit": 5, "standaloneEnabled": "false"}
    server.settings |= limits | {"server.1": f"{server.host}:{ports}"}
    (server.data_dir / "myid").write_text("1\n")
    return server


def history(server):
    summary = inspect(server)
    return [summary[key] for key in ("zxid", "digest", "nodes", "sessions")]


def is_fenced(server):
    return any((each / FENCE).exists() for each in directories(server))


@pytest.mark.parametrize("call", ["fsync", "rename"])
@pytest.mark.long
def test_a_conversion_survives_a_kill_at_any_step(servers, killed_java, call):
    ours = as_sole_member(standalone(servers, Ironkeeper))
    copy_data(killed_java, ours)
    files, expected = java_files(ours), history(ours)
    for number in count(1):
        copy_data(killed_java, ours)
        ours.wrapper = kill_at(call, number)
        ours.launch()
        wait_until(lambda: not ours.running or ours.mode(), "the server dies or serves")
        if ours.running:
            break
        assert ours.wait() == -9
        assert is_fenced(ours) or java_files(ours, "version-2/*") == files

        ours.wrapper = ()
        ours.start().kill()
        assert history(ours) == expected, f"after a kill at {call} {number}"
        assert (java_files(ours), java_files(ours, "version-2/*")) == (files, set())
        directories = {it.name for it in ours.data_dir.glob("ironkeeper-tree/*/")}
        assert len(directories - {"history"}) == 1
    assert number > 20


@pytest.mark.long
def test_an_export_survives_a_kill_at_any_step(servers, killed_java):
    original = copy_data(killed_java, standalone(servers, Ironkeeper)).start()
    with Client(original) as client:
        client.run(create("/ours"))
    original.kill()
    expected = history(original)
    ours = standalone(servers, Ironkeeper)
    for number in count(1):
        copy_data(original, ours)
        if run_on(ours, "export", wrapper=kill_at("fsync", number), code=None).returncode == 0:
            break
        assert is_fenced(ours) or inspect(ours)["source"] == "Java ZooKeeper's files"
        if number % 2:
            ours.start().kill()
        run_on(ours, "export")
        assert not is_fenced(ours)
        assert history(ours) == expected, f"after a kill at sync {number}"
    assert number > 10


def assert_refused(server, cause):
    before = everything(server)
    assert cause in run_on(server, "check", code=3).stdout
    assert server.launch().wait() == 3
    assert cause in server.log()
    assert everything(server) == before


def test_a_damaged_log_is_named_and_nothing_changes(servers, killed_java):
    ours = copy_data(killed_java, standalone(servers, Ironkeeper))
    keep_only_the_first_snapshot(ours)
    log = ours.data_log_dir / "version-2/log.1"
    with log.open("r+b") as file:
        file.seek(30)
        file.write(b"damage")
    assert_refused(ours, f"{log}: the log cannot be read at offset 16")


def test_a_log_volume_that_is_not_mounted_is_refused(servers, killed_java):
    ours = copy_data(killed_java, standalone(servers, Ironkeeper))
    shutil.rmtree(ours.data_log_dir / "version-2")
    assert_refused(ours, "dataLogDir is wrong or not mounted")


def test_a_lone_snapshot_converts_once_the_log_directory_is_made(servers):
    java = standalone(servers, JavaZooKeeper).start()
    with Client(java) as client:
        client.run(create("/kept"))
    java.restart()
    java.stop()
    ours = copy_data(java, standalone(servers, Ironkeeper))
    shutil.rmtree(ours.data_log_dir / "version-2")
    assert_refused(ours, "create the directory")
    (ours.data_log_dir / "version-2").mkdir()
    assert "/kept" in own_tree(ours.start())


def test_an_incomplete_snapshot_that_shows_a_missing_log_is_refused(servers, killed_java):
    ours = copy_data(killed_java, standalone(servers, Ironkeeper))
    snapshot = newest(ours, "snapshot")
    later = snapshot.with_name(f"snapshot.{1 << 30:x}")
    later.write_bytes(snapshot.read_bytes()[: snapshot.stat().st_size // 2])
    assert_refused(ours, f"{later}: it is incomplete, and later than the logs")
    later.unlink()
    ours.start().kill()
    assert history(ours) == history(killed_java)


def test_an_incomplete_snapshot_is_skipped_with_a_notice(servers, killed_java):
    ours = copy_data(killed_java, standalone(servers, Ironkeeper))
    expected = history(ours)
    snapshot = newest(ours, "snapshot")
    os.truncate(snapshot, snapshot.stat().st_size // 2)
    ours.start().kill()
    assert f"skipping {snapshot}: the snapshot is incomplete" in ours.log()
    assert history(ours) == expected


@pytest.fixture
def damaged_java(servers):
    """Java takes a snapshot at each start, so its newest holds all the writes."""
    java = standalone(servers, JavaZooKeeper)
    for path in ("/first", "/second"):
        with Client(java.start()) as client:
            client.run(create(path, bytes(5000)))
        java.stop()
    java.start().stop()
    with newest(java, "snapshot").open("r+b") as file:
        file.seek(3000)
        file.write(b"damage")
    return java


def test_a_damaged_snapshot_is_skipped_as_java_skips_it(servers, damaged_java):
    ours = copy_data(damaged_java, standalone(servers, Ironkeeper))
    snapshot = newest(ours, "snapshot")
    expected = own_tree(damaged_java.start())
    assert {"/first", "/second"} < expected.keys()
    assert_same(own_tree(ours.start()), expected)
    assert f"skipping {snapshot}: the snapshot cannot be read" in ours.log()


def test_a_damaged_snapshot_is_refused_where_java_loses_writes(servers, damaged_java):
    newest(damaged_java, "log").unlink()
    ours = copy_data(damaged_java, standalone(servers, Ironkeeper))
    assert "/second" not in own_tree(damaged_java.start())
    assert_refused(ours, "they lack its transaction")
    assert "move this snapshot away" in ours.log()
    newest(ours, "snapshot").unlink()
    assert "/first" in own_tree(ours.start())


def test_a_running_java_is_checked_and_not_converted(servers):
    java = standalone(servers, JavaZooKeeper, properties=OFTEN_SNAPSHOTS).start()
    before = everything(java)
    assert "Java may still be running" in run_on(java, "serve", code=3).stderr
    assert everything(java) == before
    with Churn(java).running():
        for _ in range(10):
            run_on(java, "check")
