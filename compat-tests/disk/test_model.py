"""The disk that the other tests rely on sees every call, and loses what it should."""

import os
import re
from random import Random

import pytest

from disk.ledger import Ledger
from disk.machine import BUSY_DISK, Machine
from disk.volume import Call, Volume, image_of
from ensemble.test_catch_up import FORCED_SNAP
from harness import strace, wait_until

# These change no name, length or content, and make nothing durable.
HARMLESS = re.compile(
    r"(read|pread64|readahead|fadvise64|lseek|getdents64|close|flock|fcntl|sync_file_range"
    r"|\w*stat\w*|\w*access\w*|readlink\w*|execve)\("
    r"|open(at)?\((?!.*O_(CREAT|TRUNC|TMPFILE|D?SYNC|DIRECT\b))"
    # The model takes a direct write as any other: until a sync, it may be lost or kept.
    r'|openat\(.*/history/\w+", O_WRONLY\|O_DIRECT\|O_CLOEXEC[ )]'
    r"|fallocate\(.*, FALLOC_FL_KEEP_SIZE, "
)


def tracer(trace):
    options = ["--daemonize", "--follow-forks", "--seccomp-bpf", "--decode-fds=path"]
    calls = "--trace=%file,%desc,sync,msync,io_uring_setup"
    return ["strace", *options, "--string-limit=0", calls, f"--output={trace}"]


def unmodelled_calls(trace, disk):
    """The test makes the intercepted calls, so the server itself must make none that matters."""
    calls = re.findall(r"^\d+ +(\w+\(.*)", trace.read_text(), re.MULTILINE)
    on_disk = [it for it in calls if f"{disk}/" in it or it.startswith(("sync(", "msync", "io_"))]
    assert on_disk, "nothing was traced"
    return [call for call in on_disk if not HARMLESS.match(call)]


@pytest.mark.slice
def test_no_call_escapes(trio):
    """A first start, a restart, a SNAP, broadcast, flushes, compactions, trimming and a stop."""
    ensemble = trio(BUSY_DISK | FORCED_SNAP)
    ledger, server = Ledger(ensemble[ensemble.start(2, 3)], sizes=[20_000]), ensemble[1]
    for start in range(2):
        trace = server.directory / f"trace-{start}"
        server.wrapper = tracer(trace)
        ensemble.start(1)
        ledger.write(server, 10)
        assert server.stop() == 0
        wait_until(lambda it=trace: strace.has_ended(it, server.pid), "the trace is complete")
        assert unmodelled_calls(trace, server.disk) == []
    server.lose_power(None)


def test_a_change_behind_the_models_back_is_noticed(servers):
    server = servers.start(Machine)
    (server.data_log_dir / "ironkeeper-log/lock").write_text("stray")
    with pytest.raises(AssertionError, match="not intercepted has changed .*lock"):
        server.lose_power(None)


@pytest.mark.parametrize(
    ("syncs", "outcomes"),
    [
        ("", {b"old", b"", b"n", b"ne", b"new"}),
        ("file", {b"old", b"new"}),
        ("directory", {b"", b"n", b"ne", b"new"}),
        ("file directory", {b"new"}),
    ],
)
def test_a_replaced_file_needs_both_syncs(tmp_path, syncs, outcomes):
    seen = set()
    for seed in range(200):
        root = tmp_path / str(seed)
        root.mkdir()
        file, draft = root / "file", root / "draft"
        file.write_bytes(b"old")
        volume = Volume(root)
        volume.perform(Call("create", draft, "", os.O_CREAT, b""))
        volume.perform(Call("write", draft, str(draft), 0, b"new"))
        if "file" in syncs:
            volume.perform(Call("sync", draft, str(draft), 0, b""))
        volume.perform(Call("rename", file, str(draft), 0, b""))
        if "directory" in syncs:
            volume.perform(Call("sync", root, str(root), 0, b""))
        volume.cut_power(Random(seed))
        seen.add(image_of(root)[file])
    with_holes = {content for content in seen if b"\0" in content}
    assert seen - with_holes == outcomes
    assert bool(with_holes) == ("file" not in syncs)
