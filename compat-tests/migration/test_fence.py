"""Nobody serves a stale history by accident."""

import shutil

import pytest

from ensemble.agreement import assert_replicates
from ensemble.client import Client, create
from harness import Ironkeeper, JavaZooKeeper
from migration.conftest import ensemble_of, standalone
from migration.test_conversion import java_version
from migration.tools import (
    FENCE,
    assert_java_fails,
    directories,
    everything,
    inspect,
    java_files,
    own_tree,
    run_on,
)


def write(server, path):
    with Client(server) as client:
        client.run(create(path))
    server.stop()
    return server


def names(server):
    return {path for path in own_tree(server) if not path.startswith("/zookeeper")} - {"/"}


@pytest.mark.parametrize("shared", [True, False], ids=["one_directory", "two_directories"])
def test_each_kind_waits_for_its_turn(servers, shared):
    java = standalone(servers, JavaZooKeeper, {"autopurge.purgeInterval": 1})
    if shared:
        java.settings["dataLogDir"] = java.data_dir
    write(java.start(), "/first")
    ours = write(servers.succeed(java, Ironkeeper).start(), "/second")

    for properties in ({}, {"zookeeper.snapshot.trust.empty": "true"}):
        java = servers.succeed(ours, JavaZooKeeper)
        java.properties = java.properties | properties
        assert_java_fails(java)
    write(ours.start(), "/third")

    run_on(ours, "export")
    java = write(servers.succeed(ours, JavaZooKeeper).start(), "/fourth")
    ours = servers.succeed(java, Ironkeeper).start()
    assert names(ours) == {"/first", "/second", "/third", "/fourth"}
    ours.kill()
    assert_java_fails(servers.succeed(ours, JavaZooKeeper))


@pytest.mark.parametrize("key", ["dataDir", "dataLogDir"])
def test_either_directory_of_a_fresh_server_stops_java(servers, key):
    ours = standalone(servers, Ironkeeper).start()
    ours.kill()
    assert_java_fails(standalone(servers, JavaZooKeeper, {key: ours.settings[key]}))


@pytest.mark.long
@pytest.mark.parametrize("version", ["3.4.14", "3.5.10", "3.6.4", "3.7.2"])
def test_older_versions_are_stopped_too(servers, version):
    ours = standalone(servers, Ironkeeper)
    ours.settings["dataLogDir"] = ours.data_dir
    write(ours.start(), "/kept")
    assert servers.succeed(ours, java_version(version)).launch().wait() != 0
    run_on(ours, "export")
    assert names(servers.succeed(ours, java_version(version)).start()) == {"/kept"}


@pytest.mark.parametrize("kept", ["java", "ours"])
def test_two_histories_are_refused_until_one_is_moved_away(servers, tmp_path, kept):
    ours = write(standalone(servers, Ironkeeper).start(), "/ours")
    for directory in directories(ours):
        (directory / FENCE).unlink()
    write(servers.succeed(ours, JavaZooKeeper).start(), "/java")
    logs = ("--log-dir", ours.data_log_dir)
    javas = ours.data_dir / "version-2"
    assert inspect(ours.data_dir, *logs)["zxid"] == inspect(javas, *logs)["zxid"]

    before = everything(ours)
    for subcommand in ("serve", "export"):
        message = run_on(ours, subcommand, code=3).stderr
        assert "To keep Java's, move" in message and "To keep Ironkeeper's, move" in message
    assert everything(ours) == before

    pattern = {"java": "ironkeeper-*", "ours": "version-2/*"}[kept]
    for directory in directories(ours):
        for entry in directory.glob(pattern):
            shutil.move(entry, tmp_path)
    assert names(ours.start()) == {f"/{kept}"}


def test_java_cannot_join_from_our_files_until_they_are_exported(servers):
    ensemble = ensemble_of(servers, [JavaZooKeeper, Ironkeeper, Ironkeeper]).form()
    assert_replicates(ensemble)
    ensemble.kill(1)
    ours = ensemble.replace(1, Ironkeeper)
    ensemble.start(1)
    assert_replicates(ensemble)
    assert "in use by another server" in run_on(ours, "export", code=3).stderr

    ensemble.kill(1)
    files = java_files(ours)
    assert_java_fails(ensemble.replace(1, JavaZooKeeper))
    assert java_files(ours) == files
    run_on(ours, "export")
    ensemble.start(1)
    assert ours.catch_ups() == ensemble[1].catch_ups() == ["DIFF"]
    assert_replicates(ensemble)


def test_epoch_files_do_not_pass_for_an_export_that_is_gone(servers):
    ours = write(standalone(servers, Ironkeeper).start(), "/kept")
    run_on(ours, "export")
    for directory in directories(ours):
        for file in directory.glob("version-2/*.*"):
            file.unlink()
    before = everything(ours)
    assert "exported to here and is gone" in run_on(ours, "serve", code=3).stderr
    assert everything(ours) == before
