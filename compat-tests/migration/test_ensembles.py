"""Members change their kind, one at a time."""

from queue import Queue

import pytest

from differential.values import CONFIG
from ensemble.agreement import agreed_tree, assert_replicates, read_tree
from ensemble.client import Client
from ensemble.test_catch_up import ABANDONED, abandon_a_proposal
from harness import Ironkeeper, JavaZooKeeper, kazoo_session, wait_until
from harness.marks import long
from harness.servers import NewerJavaZooKeeper, OlderJavaZooKeeper
from harness.waiting import TIMEOUT_SECONDS
from harness.writers import under_load, writers_on
from migration.conftest import OFTEN_SNAPSHOTS, ensemble_of
from migration.tools import inspect, run_on
from migration.traffic import remove_empty_logs, write_until_killed
from wire.codes import ANY_VERSION, Op


def change(ensemble, sid, kind, meanwhile=lambda: None):
    """The steps of docs/migration.md for one member."""
    old = ensemble[sid]
    run_on(old, "check")
    old.stop()
    if isinstance(old, Ironkeeper):
        run_on(old, "export")
    ensemble.replace(sid, kind).launch()
    meanwhile()
    ensemble.leader()


class Watcher:
    """A session whose watches follow it from member to member, as the Java client's do."""

    def __init__(self, server, paths):
        self.waiting = set(paths)
        self.client = Client(server)
        self.javas_password = self.client.granted.password
        for path in paths:
            self.seen = self.client.ask(Op.EXISTS, path, True).zxid

    def reconnect(self, server):
        """As a library does, when the servers close its connection to hand out Java's password.

        An election may close it before that.
        """
        while True:
            assert self.client.ends()
            self.client.close()
            server.wait_until_serving()
            self.client = self.client.move_to(server)
            if self.client.granted.password == self.javas_password:
                return

    def expect_only(self, path, server):
        self.client.close()
        self.client = self.client.move_to(server)
        self.client.do(Op.SYNC, "/")
        self.client.do(Op.SET_WATCHES, self.seen, sorted(self.waiting), [], [])
        self.seen = self.client.ask(Op.SYNC, "/").zxid
        assert [event.path for event in self.client.events] == [path]
        self.waiting.remove(path)


@pytest.mark.parametrize(
    "java", [JavaZooKeeper, long(OlderJavaZooKeeper), long(NewerJavaZooKeeper)]
)
def test_there_and_back_under_load(servers, java):
    ensemble = ensemble_of(servers, [java] * 3, properties=OFTEN_SNAPSHOTS).form()
    addresses = [server.address for server in ensemble.members.values()]
    hosts = ",".join(addresses * 3)
    steps = [(sid, kind) for kind in (Ironkeeper, java) for sid in (1, 2, 3)]
    watched = [f"/watched-{number}" for number in range(len(steps))]
    with (
        writers_on(addresses) as writers,
        kazoo_session(hosts) as holder,
        kazoo_session(hosts) as rival,
    ):
        sessions = [holder.client_id[0], rival.client_id[0]]
        lock, acquired = holder.Lock("/lock", "holder"), Queue()
        assert lock.acquire(timeout=TIMEOUT_SECONDS)
        waiting = rival.Lock("/lock", "rival")
        rival.handler.spawn(lambda: acquired.put(waiting.acquire(timeout=10 * TIMEOUT_SECONDS)))
        wait_until(lambda: len(lock.contenders()) == 2, "the rival waits for the lock")
        for path in watched:
            holder.create(path)
        with Client(ensemble[1]) as client:
            client.latest("/")
        watcher = Watcher(ensemble[1], watched)

        for (sid, kind), path in zip(steps, watched, strict=True):
            with under_load(writers, steps=100):
                if (sid, kind) == (1, java):
                    change(ensemble, sid, kind, lambda: watcher.reconnect(ensemble[3]))
                else:
                    change(ensemble, sid, kind)
            holder.retry(holder.set, path, b"changed")
            watcher.expect_only(path, ensemble[sid])
            assert holder.retry(lock.contenders) == ["holder", "rival"] and acquired.empty()

        assert [holder.client_id[0], rival.client_id[0]] == sessions
        lock.release()
        assert acquired.get(timeout=TIMEOUT_SECONDS)
        agreed_tree(ensemble)
        watcher.client.close()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (JavaZooKeeper, Ironkeeper),
        (Ironkeeper, JavaZooKeeper),
        long(NewerJavaZooKeeper, Ironkeeper),
        long(Ironkeeper, NewerJavaZooKeeper),
    ],
)
def test_an_uncommitted_write_can_still_be_truncated(servers, old, new):
    ensemble = ensemble_of(servers, [Ironkeeper, Ironkeeper, old]).form()
    abandon_a_proposal(ensemble)
    before = inspect(ensemble[3])
    if old is Ironkeeper:
        run_on(ensemble[3], "export")
        assert inspect(ensemble[3]) == before | {"source": "Java ZooKeeper's files"}
    assert inspect(ensemble[3], "log")[-1]["path"] == ABANDONED
    ensemble.replace(3, new)
    ensemble.start(3)
    assert ensemble[3].catch_ups() == ["TRUNC"]
    assert_replicates(ensemble)
    assert ABANDONED not in agreed_tree(ensemble)


@pytest.mark.parametrize("java", [JavaZooKeeper, long(NewerJavaZooKeeper)])
def test_a_whole_ensemble_changes_at_once_and_keeps_its_membership(servers, java):
    """Each last write is then in no tree, and known to be committed by nobody."""
    ensemble = ensemble_of(servers, [java] * 3, {"reconfigEnabled": "true"}).form()
    with Client(ensemble[3]).as_super() as client:
        for joining, leaving in ((None, "1"), (ensemble.line(1), None), (None, "1")):
            ensemble.leader()
            client.do(Op.RECONFIG, joining, leaving, None, ANY_VERSION)
    ensemble.kill(1)
    for kind in (Ironkeeper, java):
        assert_replicates(ensemble)
        before = agreed_tree(ensemble)
        epoch = inspect(ensemble[2])["accepted_epoch"]
        ensemble.kill(2, 3)
        for sid in (2, 3):
            if kind is java:
                run_on(ensemble[sid], "export")
            ensemble.replace(sid, kind)
        ensemble.start(2, 3)
        assert read_tree(ensemble[2]) == before and b"server.1" not in before[CONFIG].data
        assert inspect(ensemble[2])["current_epoch"] == epoch + 1


@pytest.mark.long
@pytest.mark.parametrize("java", [JavaZooKeeper, OlderJavaZooKeeper, NewerJavaZooKeeper])
def test_members_that_were_killed_again_and_again(servers, java):
    ensemble = ensemble_of(servers, [java] * 3, properties=OFTEN_SNAPSHOTS).form()
    for sid in (1, 2, 3) * 2:
        write_until_killed(ensemble[sid], new_acls=False)
        run_on(ensemble[sid], "check")
        remove_empty_logs(ensemble[sid])
        ensemble.start(sid)
    write_until_killed(ensemble[1])
    ensemble.kill(2, 3)
    for sid in (1, 2, 3):
        ensemble.replace(sid, Ironkeeper)
    ensemble.start(1, 2, 3)
    assert_replicates(ensemble)


def test_a_member_rejoins_as_java_with_an_empty_directory(servers):
    ensemble = ensemble_of(servers, [Ironkeeper] * 3).form()
    assert_replicates(ensemble)
    ensemble.kill(1)
    java = ensemble.replace(1, JavaZooKeeper)
    java.wipe()
    java.properties["zookeeper.db.autocreate"] = "false"
    ensemble.start(1)
    assert java.catch_ups() == ["SNAP"]
    assert_replicates(ensemble)
