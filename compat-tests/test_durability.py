"""What a server has acknowledged is there after `kill -9`."""

import random
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from kazoo.exceptions import BadVersionError, ConnectionLoss, RolledBackError

from harness import Ironkeeper, kazoo_session, strace, wait_until
from harness.waiting import PATIENCE_SECONDS

MIB = 1 << 20
KILLS = 8
IN_FLIGHT = 32
CONSTANT_WRITE_BEHIND = {"ironkeeper.cacheSizeMb": 1, "ironkeeper.logRetentionMb": 0}


class Writer:
    """Sends numbered steps on one session. Step n succeeds only if `root` has version n."""

    def __init__(self, client, root):
        self.client = client
        self.root = client.create(root)
        self.session = client.client_id
        self.ephemeral = client.create(f"{root}-ephemeral", ephemeral=True)
        self.acknowledged = 0
        self.sent = 0

    def payload(self, step):
        generator = random.Random(f"{self.root} {step}")
        return generator.randbytes(generator.choice([8, 200, 4_000, 60_000]))

    def send(self, step):
        return self.client.set_async(self.root, self.payload(step), version=step)

    def result(self, reply):
        return reply.get(timeout=PATIENCE_SECONDS)

    def write_until(self, killed):
        steps = deque()
        with suppress(ConnectionLoss):
            while not killed.is_set():
                steps.append((self.sent, self.send(self.sent)))
                self.sent += 1
                if len(steps) == IN_FLIGHT:
                    self.await_reply(*steps.popleft())
        # What kazoo had not yet sent goes to the next server, and may come after a gap.
        for step, reply in steps:
            with suppress(ConnectionLoss, BadVersionError):
                self.await_reply(step, reply)

    def await_reply(self, step, reply):
        self.result(reply)
        self.acknowledged = step + 1

    def check_recovery(self):
        wait_until(lambda: self.client.connected, "the session is resumed")
        assert self.client.client_id == self.session
        assert self.client.exists(self.ephemeral).ephemeralOwner == self.session[0]
        data, stat = self.client.get(self.root)
        assert self.acknowledged <= stat.version <= self.sent
        assert data == self.payload(stat.version - 1)
        self.acknowledged = self.sent = stat.version


class MultiWriter(Writer):
    """Each step also creates a child and deletes an old one, so half a step would show."""

    CHILDREN = 100

    def send(self, step):
        multi = self.client.transaction()
        multi.set_data(self.root, self.payload(step), version=step)
        multi.create(f"{self.root}/{step}", self.payload(step))
        if step >= self.CHILDREN:
            multi.delete(f"{self.root}/{step - self.CHILDREN}")
        return multi.commit_async()

    def result(self, reply):
        for outcome in super().result(reply):
            if isinstance(outcome, Exception) and not isinstance(outcome, RolledBackError):
                raise outcome

    def check_recovery(self):
        super().check_recovery()
        steps = range(self.acknowledged)[-self.CHILDREN :]
        assert sorted(map(int, self.client.get_children(self.root))) == list(steps)
        replies = [self.client.get_async(f"{self.root}/{step}") for step in steps]
        children = [reply.get(timeout=PATIENCE_SECONDS) for reply in replies]
        assert [data for data, _ in children] == [self.payload(step) for step in steps]
        zxids = [stat.czxid for _, stat in children]
        assert zxids == sorted(set(zxids))
        assert zxids[-1] == self.client.exists(self.root).mzxid


def kill_under_load(server, writers, steps):
    """Kills the server once every writer has come `steps` further, and starts it again."""
    killed = threading.Event()
    goals = {writer: writer.acknowledged + steps for writer in writers}
    with ThreadPoolExecutor(len(writers)) as pool:
        runs = [pool.submit(writer.write_until, killed) for writer in writers]
        try:
            wait_until(
                lambda: (
                    any(run.done() for run in runs)
                    or all(writer.acknowledged >= goal for writer, goal in goals.items())
                ),
                "the writers make progress",
            )
            ended_early = any(run.done() for run in runs)
            server.kill()
        finally:
            killed.set()
        server.start()
        for run in runs:
            run.result()
    assert not ended_early, "a writer lost its connection before the kill"


@pytest.mark.parametrize("settings", [{}, CONSTANT_WRITE_BEHIND], ids=["default", "tiny_cache"])
def test_acknowledged_writes_and_sessions_survive_kills(servers, kind, settings):
    server = servers.start(kind, settings)
    generator = random.Random(1)
    # A starting Java can ignore a connection. kazoo gives each address a share of its timeout.
    addresses = ",".join([server.address] * 10)
    with ExitStack() as sessions:
        writers = [
            writer(sessions.enter_context(kazoo_session(addresses)), f"/writer-{number}")
            for number, writer in enumerate([Writer, Writer, MultiWriter, MultiWriter])
        ]
        for _ in range(KILLS):
            kill_under_load(server, writers, steps=generator.randint(1, 300))
            for writer in writers:
                writer.check_recovery()


def size(directory):
    total = 0
    for file in directory.iterdir():
        with suppress(FileNotFoundError):  # It was trimmed just now.
            total += file.stat().st_size
    return total


def test_the_log_stays_bounded(servers):
    server = servers.start(Ironkeeper, {"ironkeeper.logRetentionMb": 0})
    value = random.Random(1).randbytes(MIB // 2)
    with kazoo_session(server.address) as client:
        early = client.create("/early", b"from a trimmed segment")
        busy = client.create("/busy")
        for _ in range(600):
            client.set(busy, value)
            assert 0 < size(server.data_log_dir / "ironkeeper-log") <= 128 * MIB

    server.kill()
    server.start()
    with kazoo_session(server.address) as client:
        assert client.get(early)[0] == b"from a trimmed segment"
        data, stat = client.get(busy)
        assert (stat.version, data) == (600, value)


def is_synced_before_its_reply(path, calls, log_dir):
    """Both the transaction and the reply of a create hold its path."""
    writes = [call for call in calls if call.name in strace.WRITES and path in call.arguments]
    logged = next(call for call in writes if call.file.startswith(f"{log_dir}/"))
    replied = next(call for call in writes if call.file.startswith("socket:"))
    return any(
        logged.ended < call.began and call.ended < replied.began
        for call in calls
        if call.name in strace.SYNCS and call.file == logged.file
    )


@pytest.mark.parametrize("force_sync", ["yes", "no"])
def test_a_reply_waits_for_the_sync_unless_that_is_off(servers, kind, tmp_path, force_sync):
    trace = tmp_path / "trace"
    server = servers.start(kind, {"forceSync": force_sync}, wrapper=strace.tracer(trace))
    alone = [f"/alone-{number:03}" for number in range(5)]
    pipelined = [f"/pipelined-{number:03}" for number in range(100)]
    with kazoo_session(server.address) as client:
        for path in alone:
            client.create(path)
        for reply in [client.create_async(path) for path in pipelined]:
            reply.get(timeout=PATIENCE_SECONDS)
    server.kill()
    wait_until(lambda: strace.has_ended(trace, server.pid), "the trace is complete")

    calls = strace.read_calls(trace)
    paths = alone + pipelined
    synced = [
        path for path in paths if is_synced_before_its_reply(path, calls, server.data_log_dir)
    ]
    assert synced == (paths if force_sync == "yes" else [])
