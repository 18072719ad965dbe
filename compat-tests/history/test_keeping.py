"""How much history a server keeps, and where."""

import shutil
from pathlib import Path
from random import Random

import pytest

from ensemble.client import Client, create, delete, set_data
from harness import Ironkeeper, wait_until
from harness.maintenance import answer, as_super, text
from harness.mounts import on_small_disk
from history.tools import FORCED_SNAP, changes, last_zxid, tree_at
from migration.tools import run_on

pytestmark = pytest.mark.ours_only

MIB = 1 << 20
BAD_DATA = 3
DEGRADED = 5


def files(server):
    return sorted((server.data_dir / "ironkeeper-tree/history").glob("*"))


def metric(server, name):
    return int(server.mntr()[f"zk_ironkeeper_{name}"])


def holds(server, secret):
    return any(secret in it.read_bytes() for it in files(server))


def overwrite(client, mebibytes):
    random = Random(mebibytes)
    client.run(*(set_data("/a", random.randbytes(MIB // 8)) for _ in range(8 * mebibytes)))


def refused_at(server, when):
    done = run_on(server, "inspect", "tree", "--at", when, code=BAD_DATA)
    assert not done.stdout
    return done.stderr


def test_the_oldest_changes_give_way_to_the_budget(servers):
    server = servers.start(Ironkeeper, {"ironkeeper.historySizeMb": 4})
    with Client(server) as client:
        client.run(create("/a"))
        first = last_zxid(client)
        overwrite(client, 12)
    earliest = answer(server, "history")["earliest"]
    assert 3 * MIB < sum(it.stat().st_size for it in files(server)) <= 4 * MIB
    assert {it.stat().st_mode & 0o777 for it in files(server)} == {0o600}
    assert 3 * MIB < metric(server, "history_disk_bytes") <= 4 * MIB
    assert f"its earliest moment is zxid {earliest['zxid']}" in refused_at(server, first)
    assert "/a" in tree_at(server, earliest["zxid"])
    refused_at(server, f"before:{earliest['zxid']}")


def test_a_deleted_secret_expires_on_an_idle_server(servers):
    server, secret = servers.start(Ironkeeper, {"ironkeeper.historyRetentionMs": 2000}), b"hunter2"
    with Client(server) as client:
        client.run(create("/a", secret), delete("/a"), create("/b"))
    assert len(changes(server, "/a")) == 2 and holds(server, secret)
    wait_until(lambda: not changes(server, "/a"), "the changes expire")
    assert not holds(server, secret)
    assert "/b" in tree_at(server, "1s")


def test_it_gives_way_before_the_disk_fills(servers):
    server = servers.create(Ironkeeper)
    server.wrapper = on_small_disk(server.data_dir, mebibytes=64)
    with Client(server.start()) as client:
        client.run(create("/a"))
        overwrite(client, 100)
        assert 16 * MIB < metric(server, "history_disk_bytes") < 32 * MIB
        assert metric(server, "history_errors_total") == 0
        other = Path(f"/proc/{server.pid}/root{server.data_dir}/other")
        other.write_bytes(bytes(28 * MIB))
        wait_until(lambda: metric(server, "disk_free_bytes") >= 31 * MIB, "it gives way")
        overwrite(client, 10)
        assert metric(server, "history_disk_bytes") < 5 * MIB
        other.unlink()
        overwrite(client, 10)
        wait_until(lambda: metric(server, "history_disk_bytes") > 8 * MIB, "it grows again")


def test_a_purge_reaches_every_member_and_says_which_it_has_not(ensemble):
    with Client(ensemble[1]) as client:
        client.run(create("/a", b"hunter2"), delete("/a"))
    for server in ensemble.members.values():
        assert changes(server, "/a") and holds(server, b"hunter2")
    ensemble.kill(2)
    assert [
        it["id"] for it in answer(ensemble[1], "history", "--purge", code=DEGRADED)["unanswered"]
    ] == [2]
    assert [holds(it, b"hunter2") for it in ensemble.members.values()] == [False, True, False]
    ensemble.start(2)
    text(as_super(ensemble[1]), "history", "--purge")
    ensemble.kill(1, 2, 3)
    ensemble.start(1, 2, 3)
    for server in ensemble.members.values():
        assert not changes(server, "/a") and not holds(server, b"hunter2")


def test_it_is_turned_off_and_on_by_a_reload(server):
    def reload(size_mb):
        server.settings["ironkeeper.historySizeMb"] = size_mb
        server.write_config()
        text(server, "reload")

    with Client(server) as client:
        client.run(create("/a"))
        when = last_zxid(client)
        reload(0)
        wait_until(lambda: not files(server), "the history is deleted")
        client.run(set_data("/a", b"off"))
        assert "ironkeeper.historySizeMb" in refused_at(server, when)
        assert not files(server)
        reload(100)
        client.run(set_data("/a", b"on"))
    assert [(it["old_data"], it["new_data"]) for it in changes(server, "/a")] == [("off", "on")]
    refused_at(server, when)


def test_a_rebuilt_member_says_how_far_it_reaches_and_asks_the_others(plan):
    ensemble = plan([Ironkeeper] * 3, FORCED_SNAP).form().settle()
    rebuilt = ensemble[1]
    with Client(ensemble[3]) as client:
        client.run(create("/a", b"old"))
        when = last_zxid(client)
        client.run(delete("/a"))
        ensemble.kill(1)
        rebuilt.wipe()
        ensemble.start(1)
        reach = {it["id"]: it["ranges"] for it in answer(rebuilt, "history")["members"]}
        assert [it["after"] for it in reach[1]] == [last_zxid(client)]
    assert int(reach[3][0]["after"], 16) < int(when, 16)
    assert tree_at(rebuilt, when)["/a"]["data"] == "old"
    text(rebuilt, "restore", "--path", "/a", "--at", when)
    assert [it["operation"] for it in changes(rebuilt, "/a")] == ["create", "delete", "create"]
    ensemble.kill(2, 3)
    error = refused_at(rebuilt, when)
    assert reach[1][0]["after"] in error and "server 3 does not answer" in error


def test_damage_is_read_around_while_another_member_is_whole(ensemble):
    with Client(ensemble[1]) as client:
        client.run(create("/a", b"hunter2"))
        when = last_zxid(client)
        client.run(delete("/a"))
    assert changes(ensemble[1], "/a")
    [file] = files(ensemble[1])
    with file.open("r+b") as damaged:
        damaged.write(file.read_bytes().replace(b"hunter2", b"hunter3"))
    assert tree_at(ensemble[1], when)["/a"]["data"] == "hunter2"
    ensemble.kill(2, 3)
    assert f"{file.name}: a block is damaged" in refused_at(ensemble[1], when)


def test_an_import_begins_a_new_history(server, tmp_path):
    backup = answer(server, "backup", "--to", tmp_path / "backups")["file"]
    with Client(server) as client:
        client.run(create("/a", b"hunter2"), delete("/a"))
    server.stop()
    assert holds(server, b"hunter2")
    run_on(server, "import", backup, "--replace")
    assert not files(server)
    assert not changes(server.start(), "/")


def test_a_server_whose_history_is_removed_goes_on(server):
    with Client(server) as client:
        client.run(create("/a"))
        shutil.rmtree(files(server)[0].parent)
        client.run(set_data("/a", b"1"))
        wait_until(lambda: answer(server, "history")["earliest"], "the history begins again")
        client.run(set_data("/a", b"2"))
    assert changes(server, "/a")[-1]["old_data"] == "1"
