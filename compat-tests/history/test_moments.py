"""`inspect --at` and `diff`."""

import json
import time
from datetime import UTC, datetime
from random import Random

import pytest

from differential.values import CONFIG
from ensemble.agreement import read_tree
from ensemble.client import Client, create, delete, set_data
from ensemble.test_catch_up import ABANDONED, catching_up, has_logged
from harness import Ironkeeper, wait_until
from harness.maintenance import answer, text
from harness.marks import long
from history.tools import FORCED_SNAP, data_of, last_zxid, set_acl, tree_at
from migration.tools import inspect, run, run_on
from wire.codes import OPEN_ACL, Mode, Op, Perm
from wire.messages import Stat, request

pytestmark = pytest.mark.ours_only

PATHS = ["/a", "/a/x", "/a/x/1", "/a/y", "/a b", "/ab", "/ab/x"]
BAD_DATA = 3


class Programs:
    """Random writes. The model of each zxid is the tree that a client has read just after it."""

    def __init__(self, ensemble, seed):
        self.ensemble, self.random, self.models = ensemble, Random(seed), {}

    def operation(self):
        random = self.random
        path, data = random.choice(PATHS), random.randbytes(random.choice([0, 5, 256, 257, 2000]))
        mode = random.choice([Mode.PERSISTENT] * 4 + [Mode.EPHEMERAL, Mode.PERSISTENT_SEQUENTIAL])
        return random.choice([create(path, data, mode)] * 2 + [set_data(path, data), delete(path)])

    def run(self, steps):
        server = self.random.choice(list(self.ensemble.up().values()))
        with Client(server) as client, Client(server).as_super() as reader:
            for step in range(steps, 0, -1):
                acl = [*OPEN_ACL, (Perm.READ, "ip", f"10.0.0.{self.random.randrange(3)}")]
                choices = [self.operation() for _ in range(4)]
                choices += [
                    request(Op.MULTI, *choices[:2]),
                    set_acl(self.random.choice(PATHS), acl),
                ]
                client.send(self.random.choice(choices) if step > 1 else request(Op.CLOSE_SESSION))
                zxid = client.reply().zxid
                self.models[zxid] = read_tree(server, reader)

    def compare(self, source, zxid, model):
        actual = {path: node_of(row) for path, row in tree_at(source, hex(zxid)).items()}
        expected = {
            path: (it.data, it.stat, [f"{scheme}:{id}" for _, scheme, id in it.acl])
            for path, it in model.items()
            if path != CONFIG
        }
        assert actual == expected, f"at {zxid:#x}"


def node_of(row):
    numbers = (int(it, 16) if isinstance(it := row[name], str) else it for name in Stat._fields)
    return data_of(row), Stat(*numbers), [it.rpartition(":")[0] for it in row["acl"]]


def truncate(ensemble):
    """The leader dies with a write that only it has logged."""
    leader = ensemble.leader()
    others = [it for it in ensemble.members if it != leader]
    marker = f"{ABANDONED}-{time.monotonic_ns()}"
    with Client(ensemble[leader]) as client:
        for sid in others:
            wait_until(
                lambda it=sid: ensemble[it].srvr()["Zxid"] == last_zxid(client), "it has all"
            )
            ensemble[sid].pause()
        client.send(create(marker))
        wait_until(lambda: has_logged(ensemble[leader], marker), "the leader logs the write")
        ensemble.kill(leader, *others)
    ensemble.start(*others)
    with catching_up(ensemble[leader], by="TRUNC"):
        ensemble.start(leader)


@pytest.mark.parametrize("seed", [1, *map(long, range(2, 8))])
def test_every_zxid_across_restarts_truncations_and_snapshots(plan, seed):
    """With no cache, the tree is flushed every few writes, and long data is read from the disk."""
    cache = {"ironkeeper.cacheSizeMb": 0 if seed % 2 else 256}
    ensemble = plan([Ironkeeper] * 3, cache).form().settle()
    programs = Programs(ensemble, seed)

    def restart():
        sid = programs.random.randint(1, 3)
        programs.random.choice([ensemble[sid].kill, ensemble[sid].stop])()
        ensemble.leader()
        programs.run(8)
        ensemble.start(sid)

    def snapshot():
        """Each member in turn misses a part, so none is left with the whole history."""
        for server in ensemble.members.values():
            server.settings |= FORCED_SNAP
        for sid in ensemble.members:
            ensemble.kill(sid)
            ensemble.leader()
            programs.run(4)
            ensemble.start(sid)
        for server in ensemble.members.values():
            del server.settings["forceSnapshotSync"]

    events = [restart, restart, lambda: truncate(ensemble)]
    programs.random.shuffle(events)
    for event in *events, snapshot, restart, restart:
        programs.run(12)
        event()
    programs.run(12)
    assert any("SNAP" in it.catch_ups() for it in ensemble.members.values())
    for zxid, model in programs.models.items():
        programs.compare(ensemble[programs.random.randint(1, 3)], zxid, model)
    assert ABANDONED not in text(ensemble[1], "history", "/")


def test_every_view_of_a_running_a_killed_and_a_stopped_server(server):
    def views(*options):
        names = "summary", "tree", "largest", "sessions", "log"
        return [inspect(server, name, *options) for name in names]

    with Client(server) as client, Client(server) as other:
        client.run(create("/a", b"1"), create("/a/e", b"x" * 999, Mode.EPHEMERAL))
        first, first_views = last_zxid(client), views()
        client.do(Op.CLOSE_SESSION)
        other.run(set_data("/a", b"22"))
        # The tree is stored as far as here, and the rest is only in the log.
        assert views("--at", first) == first_views
        other.run(create("/b"))
        second, second_views = last_zxid(other), views()
        other.run(delete("/b"), delete("/a"))
    server.kill()
    for source_views, when in (first_views, first), (second_views, second):
        assert views("--at", when) == source_views
    server.start().stop()
    assert views("--at", second) == second_views
    by_directory = inspect(server.data_dir, "--log-dir", server.data_log_dir, "--at", first)
    assert by_directory == first_views[0]


def test_a_time_or_an_age_gives_the_last_change_until_then(server):
    def version_at(when):
        return tree_at(server, when)["/a"]["version"]

    with Client(server) as client:
        client.run(create("/a"))
        times_ms = []
        for _ in range(3):
            wait_until(lambda: time.time() * 1000 > client.latest("/a").mtime + 2, "time passes")
            zxid = client.run(set_data("/a", b""))[0].zxid
            times_ms.append(client.latest("/a").mtime)
    for version, time_ms in enumerate(times_ms, 1):
        for early_ms in 0, 1:
            when = datetime.fromtimestamp((time_ms - early_ms + 0.1) / 1000, UTC)
            assert version_at(when.isoformat(timespec="milliseconds")) == version - early_ms
    assert version_at(answer(server, "history", "/a")[1]["time"]) == 2
    assert (version_at("0s"), version_at(f"before:{zxid:#x}")) == (3, 2)

    earliest = answer(server, "history")["earliest"]
    assert "/a" not in tree_at(server, earliest["time"])
    for when, cause in ("1h", earliest["time"]), (hex(zxid + 1), "in the future"):
        done = run_on(server, "inspect", "tree", "--at", when, code=BAD_DATA)
        assert cause in done.stderr and not done.stdout
    assert "bare number" in run_on(server, "inspect", "--at", "600", code=2).stderr


def test_a_stopped_member_answers_for_no_time_after_its_last_change(ensemble):
    with Client(ensemble[1]) as client:
        zxid = client.run(create("/a"))[0].zxid
        ensemble[1].stop()
    with Client(ensemble[2]) as client:
        client.run(delete("/a"))
    assert "/a" in tree_at(ensemble[1], hex(zxid))
    error = run_on(ensemble[1], "inspect", "tree", "--at", "0s", code=BAD_DATA).stderr
    assert f"nothing committed after zxid {zxid:#x}" in error
    assert "nothing committed" in run_on(ensemble[1], "diff", "--from", hex(zxid)).stderr


def test_diff_between_two_moments_and_between_a_backup_and_now(server, tmp_path):
    with Client(server) as client:
        client.run(
            create("/a"), *(create(f"/a/{it}", b"old") for it in ("data", "acl", "gone", "same"))
        )
        before, backup = last_zxid(client), answer(server, "backup", "--to", tmp_path / "b")["file"]
        client.run(set_data("/a/data", b"new"), set_acl("/a/acl", [(Perm.READ, "world", "anyone")]))
        client.run(delete("/a/gone"), create("/a/new", b"new"), set_data("/a/same", b"old"))
        after = last_zxid(client)
        client.run(create("/outside"))
    rows = answer(server, "diff", "--from", before, "--to", after)
    assert [(it["change"], it["path"], it.get("old_data"), it.get("new_data")) for it in rows] == [
        ("changed", "/a/acl", None, None),
        ("changed", "/a/data", "old", "new"),
        ("removed", "/a/gone", "old", None),
        ("added", "/a/new", None, "new"),
    ]
    assert rows[0]["new_acl"] == ["world:anyone:r"]
    assert answer(server, "diff", "--at", before, "--path", "/a", "--exit-code", code=7) == rows
    assert (
        json.loads(run("diff", backup, server.config_file, "--path", "/a", "--json").stdout) == rows
    )
    assert not run("diff", backup, server.config_file, "--to", before, "--exit-code").stdout
    assert "have a history" in run("inspect", backup, "--at", before, code=BAD_DATA).stderr
    assert "neither" in run_on(server, "diff", "--at", before, "--path", "/b", code=BAD_DATA).stderr
