"""`ironkeeper restore`."""

import shlex
import subprocess
from random import Random

import pytest

from differential.values import QUOTA_ROOT, digest_of
from ensemble.agreement import agreed_tree
from ensemble.client import Client, create, delete, set_data
from harness import Ironkeeper, JavaZooKeeper, wait_until
from harness.maintenance import AS_NOBODY, answer, refusal, text
from harness.programs import ironkeeper_binary
from history.tools import (
    NEWER_KEPT,
    changes,
    contents,
    create_ttl,
    delete_all,
    last_zxid,
    set_acl,
    subtree,
    tree_at,
)
from migration.tools import inspect, run, run_on
from wire.codes import Change, Err, Mode, Op, Perm
from wire.messages import request

pytestmark = pytest.mark.ours_only

MB = 1_000_000
ADAS = [(Perm.ALL, "digest", digest_of(b"ada:s3cret"))]
RESTORE_OPCODE = 0x494C


def restore(server, path, when, *options, code=0):
    return answer(server, "restore", "--path", path, "--at", when, *options, code=code)


def actions(report):
    return {it["path"]: it["action"] for it in report["steps"]}


def next_number(client, parent):
    [reply] = client.run(create(f"{parent}/item-", mode=Mode.PERSISTENT_SEQUENTIAL))
    return int(reply.fields[0][-10:])


def test_a_follower_brings_a_subtree_back_after_200_mb_of_other_writes(ensemble):
    follower, random = ensemble[1], Random(1)
    with Client(ensemble[2]).as_super() as client:
        client.run(create("/app", b"root"), create("/app/secret", b"s" * 5000, acl=ADAS))
        client.run(*(create(f"/app/{it}", random.randbytes(it)) for it in range(500)))
        client.run(create("/app/0/null", None), create("/other"))
        expected = contents(follower, "/app")
        delete_all(client, follower, "/app")
        values = {f"/other/{it}": b"" for it in range(10)}
        client.run(*map(create, values))
        for _ in range(20):
            values = {path: random.randbytes(MB) for path in values}
            client.run(*(set_data(*it) for it in values.items()))
        deletion = next(it for it in changes(follower, "/app") if it["operation"] == "delete")
        other = subtree(follower, "/other")

        report = restore(follower, "/app", f"before:{deletion['zxid']}")
        assert report["transactions"] == 1
        assert contents(ensemble[3], "/app") == expected
        assert subtree(ensemble[3], "/other") == other
        assert {path: other[path].data for path in values} == values
    agreed_tree(ensemble)


@pytest.mark.parametrize(
    "kinds",
    [(Ironkeeper, JavaZooKeeper, Ironkeeper), (Ironkeeper, Ironkeeper, JavaZooKeeper)],
    ids=["java_follows", "java_leads"],
)
def test_counters_only_rise_and_watches_fire_beside_java(plan, kinds):
    ensemble = plan(kinds).form()
    ours, java = ensemble[1], ensemble[kinds.index(JavaZooKeeper) + 1]
    with Client(ours).as_super() as client, Client(java) as watcher:
        client.run(
            create("/app"), create("/app/queue"), create("/app/lock"), create("/app/v", b"1")
        )
        client.run(create("/app/box", mode=Mode.CONTAINER), create_ttl("/app/ttl", 3_600_000))
        client.run(create("/app/lock/held", mode=Mode.EPHEMERAL))
        first = [next_number(client, "/app/queue") for _ in range(3)]
        when, before = last_zxid(client), tree_at(ours, last_zxid(client), "--path", "/app")
        given = {
            it: [next_number(client, f"/app/{it}") for _ in range(9)] for it in ("queue", "lock")
        }
        client.run(*[set_data("/app/v", b"2")] * 5, *[set_acl("/app/v", ADAS)] * 2)
        delete_all(client, ours, "/app")
        # A client has made the queue again, which has begun to count afresh.
        client.run(create("/app"), create("/app/queue"))
        assert not watcher.latest("/app/v") and watcher.ask(Op.EXISTS, "/app/v", True).err

        restore(ours, "/app", when)
        event = watcher.receive()
        assert (event.change, event.path) == (Change.CREATED, "/app/v")
        now = tree_at(ours, "now", "--path", "/app")
        del before["/app/lock/held"]
        fields = "data", "acl", "container", "ttl_ms"
        for tree in before, now:
            for row in tree.values():
                row["contents"] = [row.get(it) for it in fields]
        assert {k: v["contents"] for k, v in now.items()} == {
            k: v["contents"] for k, v in before.items()
        }
        assert len(first) == watcher.latest("/app/queue").num_children
        assert (watcher.latest("/app/v").version, watcher.latest("/app/v").aversion) == (6, 3)
        for name, numbers in given.items():
            assert next_number(watcher, f"/app/{name}") == numbers[-1] + 1
    agreed_tree(ensemble)


def test_what_is_newer_goes_only_with_a_flag_and_a_restore_can_be_undone(server):
    with Client(server).as_super() as client:
        client.run(create("/a"), *(create(f"/a/{it}", b"old") for it in ("gone", "data", "acl")))
        when, old = last_zxid(client), contents(server, "/a")
        client.run(delete("/a/gone"), set_data("/a/data", b"new"), set_acl("/a/acl", ADAS))
        client.run(create("/a/new"), create("/a/live", mode=Mode.EPHEMERAL))
        new, latest = contents(server, "/a"), last_zxid(client)

        plan = {
            "/a/acl": "overwrite",
            "/a/data": "overwrite",
            "/a/gone": "create",
            "/a/new": "delete",
        }
        assert actions(restore(server, "/a", when, "--overwrite", "--dry-run")) == plan
        assert last_zxid(client) == latest
        shown = text(server, "restore", "--path", "/a", "--at", when, code=NEWER_KEPT)
        assert "keep      /a/data (newer data; version 1, 3 bytes" in shown
        assert f"--at {latest} --overwrite" in shown
        assert contents(server, "/a") == new | {"/gone": old["/gone"]}

        restore(server, "/a", when, "--overwrite")
        assert contents(server, "/a") == old | {"/live": new["/live"]}
        assert client.latest("/a/data").version == 2
        assert restore(server, "/a", when)["transactions"] == 0
        assert changes(server, "/a/data")[-1]["identities"] == ["super", "command:restore"]
        restore(server, "/a", latest, "--overwrite")
        assert contents(server, "/a") == new


def test_a_quota_does_not_come_back_above_or_below_another(server):
    def set_quota(client, *names):
        roots = [QUOTA_ROOT + it for it in names]
        client.run(*(create(it) for it in roots))
        client.run(create(f"{roots[-1]}/zookeeper_limits", b"count=5,bytes=-1"))
        client.run(create(f"{roots[-1]}/zookeeper_stats", b"count=0,bytes=0"))

    with Client(server).as_super() as client:
        client.run(create("/a"), create("/a/in"), create("/b"), create("/b/in"), create("/c"))
        for names in ("/a", "/a/in"), ("/b",), ("/c",):
            set_quota(client, *names)
        when = last_zxid(client)
        for root in "/a/in", f"{QUOTA_ROOT}/a", f"{QUOTA_ROOT}/b", f"{QUOTA_ROOT}/c":
            delete_all(client, server, root)
        set_quota(client, "/a")
        set_quota(client, "/b", "/b/in")

    before = contents(server, QUOTA_ROOT).keys()
    assert restore(server, "/a/in", when)["nested_quotas_left_out"] == ["/a/in"]
    assert restore(server, "/c", when, "--into", "/a/c")["nested_quotas_left_out"] == ["/a/c"]
    dry_run = restore(server, "/", when, "--dry-run")
    assert sorted(dry_run["nested_quotas_left_out"]) == ["/a/in", "/b"]
    assert actions(dry_run)[f"{QUOTA_ROOT}/c/zookeeper_limits"] == "create"
    assert contents(server, QUOTA_ROOT).keys() == before and subtree(server, "/a/in")
    assert restore(server, "/", when, "--overwrite")["nested_quotas_left_out"] == []
    assert not answer(server, "diff", "--from", when)


def test_quotas_and_missing_parents_come_back_and_a_copy_goes_elsewhere(server):
    quota = f"{QUOTA_ROOT}/top/app"
    with Client(server).as_super() as client:
        client.run(
            create("/top", b"top", acl=ADAS), create("/top/app"), create("/top/app/x", b"123")
        )
        client.run(create("/top/other"), create(f"{QUOTA_ROOT}/top"), create(quota))
        client.run(create(f"{quota}/zookeeper_limits", b"count=5,bytes=-1"))
        client.run(create(f"{quota}/zookeeper_stats", b"count=0,bytes=0"))
        when, top, quotas = last_zxid(client), contents(server, "/top"), contents(server, quota)
        for root in "/top", f"{QUOTA_ROOT}/top":
            delete_all(client, server, root)

    options = "--path", "/top/app", "--at", when
    assert "Create it first" in refusal(server, "restore", *options, "--into", "/no/where")
    restore(server, "/top/app", when, "--into", "/copy")
    assert not subtree(server, "/top")
    restore(server, "/top/app", when)
    del top["/other"]
    assert contents(server, "/top") == top
    assert contents(server, "/copy") == contents(server, "/top/app")
    assert contents(server, quota) == contents(server, f"{QUOTA_ROOT}/copy") == quotas
    assert quotas["/zookeeper_stats"][0] == b"count=2,bytes=3"
    assert actions(restore(server, "/", when, "--overwrite")).keys() >= {"/top/other", "/copy/x"}
    assert not answer(server, "diff", "--from", when)


def test_a_backup_comes_back_with_the_counters_that_the_history_knows(server, tmp_path):
    with Client(server) as client:
        client.run(create("/queue"), create("/other"))
        next_number(client, "/queue")
        backup = answer(server, "backup", "--to", tmp_path / "backups")["file"]
        expected, last = (
            contents(server, "/queue"),
            [next_number(client, "/queue") for _ in range(5)][-1],
        )
        text(server, "history", "--purge")
        delete_all(client, server, "/queue")
        client.run(delete("/other"))
        answer(server, "restore", "--path", "/queue", "--from", backup)
        assert contents(server, "/queue") == expected
        assert (next_number(client, "/queue"), client.latest("/other")) == (last + 1, None)


def test_a_backup_from_before_the_history_warns_of_counters(server, tmp_path):
    with Client(server) as client:
        client.run(create("/queue"))
        backup = answer(server, "backup", "--to", tmp_path / "backups")["file"]
        client.run(delete("/queue"))
    options = "--path", "/queue", "--from", backup, "--dry-run"
    assert not answer(server, "restore", *options)["has_unknown_counters"]
    text(server, "history", "--purge")
    assert answer(server, "restore", *options)["has_unknown_counters"]
    assert "may come again" in run_on(server, "restore", *options).stderr


def test_a_parent_that_was_made_again_goes_on_past_the_children_that_come_back(server):
    with Client(server) as client:
        client.run(create("/queue"))
        next_number(client, "/queue")
        when, last = last_zxid(client), [next_number(client, "/queue") for _ in range(4)][-1]
        delete_all(client, server, "/queue")
        client.run(create("/queue", b"new"))
        restore(server, "/queue/item-0000000000", when)
        assert next_number(client, "/queue") == last + 1
        assert client.do(Op.GET_DATA, "/queue", False)[0] == b"new"


@pytest.mark.parametrize("options", [[], ["--into", "/it's a copy"]], ids=["in_place", "into"])
def test_the_command_that_a_restore_names_undoes_it(server, options):
    with Client(server) as client:
        client.run(create("/top"), create("/top/app"), create("/top/app/x"))
        when = last_zxid(client)
        delete_all(client, server, "/top")
    parent = "" if options else "/top"
    for turn in range(2):
        report = restore(server, "/top/app", when, *options)
        assert report["transactions"] == 1 and len(inspect(server, "tree")) > 5
        with Client(server) as client:
            client.run(create(f"{parent}/other-{turn}"))
        run(*shlex.split(report["undo"])[1:])
        assert len(inspect(server, "tree")) == 5 + turn + bool(parent)
        assert subtree(server, f"{parent}/other-{turn}")


def test_under_a_java_leader_a_far_counter_is_refused_before_any_write(plan):
    ensemble = plan([Ironkeeper, Ironkeeper, JavaZooKeeper]).form()
    with Client(ensemble[1]) as client:
        client.run(create("/a"), create("/a/queue"))
        when = last_zxid(client)
        pairs = [create("/a/queue/x"), delete("/a/queue/x")] * 1000
        client.run(*[request(Op.MULTI, *pairs)] * 10)
        delete_all(client, ensemble[1], "/a")
        assert "Restart the leader" in refusal(ensemble[1], "restore", "--path", "/a", "--at", when)
        assert not client.latest("/a")
    ensemble.kill(3)
    ensemble.leader()
    ensemble.start(3)
    restore(ensemble[1], "/a", when)
    with Client(ensemble[3]) as client:
        client.latest("/a")
        assert next_number(client, "/a/queue") == 10_000


def test_a_large_restore_stops_at_a_concurrent_write_and_can_be_run_again(server):
    """A full pipe holds the command between its plan and its first write."""
    paths = [f"/a/{index:04}{'n' * 100}" for index in range(1500)]
    with Client(server) as client:
        client.run(create("/a"), *(create(it, b"o" * 3000) for it in paths))
        when, old = last_zxid(client), contents(server, "/a")
        client.run(*(set_data(it, b"new") for it in paths))
        options = ["--path", "/a", "--at", when, "--overwrite"]
        command = [ironkeeper_binary(), "restore", server.config_file, *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as running:
            running.stdout.peek()
            # Its version is as the plan has seen it.
            client.run(delete(paths[900]), create(paths[900]), set_data(paths[900], b"mine"))
            error = running.communicate()[1].decode()
        assert running.returncode == 1 and paths[900] in error and f"--at {when}" in error
        data = [client.do(Op.GET_DATA, paths[it], False)[0] for it in (0, 900, 1499)]
        assert data == [b"o" * 3000, b"mine", b"new"]
        assert restore(server, "/a", when, "--overwrite")["transactions"] > 1
    assert contents(server, "/a") == old


def test_a_node_of_the_greatest_size_comes_back(ensemble):
    data = Random(1).randbytes((1 << 20) - 100)
    with Client(ensemble[1]) as client:
        client.run(create("/big"), set_data("/big", data))
        when = last_zxid(client)
        client.run(delete("/big"))
        restore(ensemble[1], "/big", when)
        assert client.do(Op.GET_DATA, "/big", False)[0] == data


def test_it_changes_nothing_for_others_without_a_leader_or_beyond_the_history(ensemble):
    server = ensemble[1]
    with Client(server).as_super() as client:
        client.run(create("/a"))
        options = "--path", "/a", "--at", last_zxid(client)
        client.run(delete("/a"))
        client.send_frames((1).to_bytes(4) + RESTORE_OPCODE.to_bytes(4) + bytes(4))
        assert int.from_bytes(client.receive_frame()[12:], signed=True) == Err.UNIMPLEMENTED
    assert "only the server's user" in refusal(server, "restore", *options, wrapper=AS_NOBODY)
    assert "earliest moment" in refusal(server, "restore", "--path", "/a", "--at", "1h")
    assert "no node" in refusal(server, "restore", *options[2:], "--path", "/typo")
    assert "server's own" in refusal(server, "restore", *options[2:], "--path", "/zookeeper")
    text(server, "restore", "--path", "", "--at", "1s", "--overwrite", code=2)
    ensemble.kill(2, 3)
    wait_until(lambda: not server.mode(), "it has lost its leader")
    assert "no leader" in refusal(server, "restore", *options)
    assert [it["operation"] for it in changes(server, "/a")] == ["create", "delete"]


def test_a_data_directory_stands_for_its_zoo_cfg(servers):
    server = servers.start(Ironkeeper, {"dataLogDir": None})
    with Client(server) as client:
        client.run(create("/a"))
        when = last_zxid(client)
        client.run(delete("/a"))
        assert "operation=delete" in run("history", server.data_dir, "/a").stdout
        run("restore", server.data_dir, "--path", "/a", "--at", when)
        assert client.latest("/a")
