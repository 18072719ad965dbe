"""Ironkeeper's subcommands, and a server's files."""

import hashlib
import json
import re
import shutil
import subprocess
from pathlib import Path

from differential.values import CONFIG, QUOTA_ROOT
from ensemble.agreement import read_tree
from harness import Server
from harness.programs import ironkeeper_binary

FENCE = "version-2/log.7fffffffffffffff"
TOOL_SECONDS = 240


def run(*arguments, code=0, wrapper=(), seconds=TOOL_SECONDS):
    command = [*wrapper, ironkeeper_binary(), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=seconds)
    assert code in (None, result.returncode), f"{result.stdout}\n{result.stderr}"
    return result


def run_on(server: Server, subcommand, *arguments, **options):
    """Runs a subcommand with the server's zoo.cfg and -D flags."""
    server.write_config()
    return run(subcommand, *server.flags(), server.config_file, *arguments, **options)


def inspect(source, *arguments):
    arguments = (*arguments, "--json")
    if isinstance(source, Server):
        return json.loads(run_on(source, "inspect", *arguments).stdout)
    return json.loads(run("inspect", source, *arguments).stdout)


def directories(server: Server) -> list[Path]:
    return list(dict.fromkeys(server.settings[key] for key in ("dataDir", "dataLogDir")))


def copy_data(source: Server, target: Server):
    target.wipe()
    for old, new in zip(directories(source), directories(target), strict=True):
        shutil.copytree(old, new, dirs_exist_ok=True)
    return target


def _hash(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def everything(server: Server):
    """Each name in the server's directories, with the contents and time of the files."""
    entries = (entry for each in directories(server) for entry in each.rglob("*"))
    return {it: it.is_file() and (_hash(it), it.stat().st_mtime_ns) for it in entries}


def java_files(server: Server, pattern="version-2/**/*"):
    """The names and contents of Java's files, wherever they have been moved to."""
    files = (file for each in directories(server) for file in each.glob(pattern))
    files = (file for file in files if file.is_file() and Path(FENCE).name not in file.name)
    return {(file.name, _hash(file)) for file in files}


def newest(server: Server, kind: str) -> Path:
    files = (file for each in directories(server) for file in each.glob(f"version-2/{kind}.*"))
    return max(files, key=lambda file: int(file.name.split(".")[1], 16))


def own_tree(server: Server):
    """Without the node that each server writes by itself."""
    return {path: node for path, node in read_tree(server).items() if path != CONFIG}


def assert_restored(actual, backup):
    """The backup's tree without its ephemerals, which the restore has deleted at one zxid."""
    expected = {path: node for path, node in backup.items() if not node.stat.ephemeral_owner}
    zxid = max(node.stat.pzxid for node in actual.values())
    for path in backup.keys() - expected.keys():
        parent = path.rpartition("/")[0] or "/"
        stat = expected[parent].stat
        stat = stat._replace(
            pzxid=zxid, cversion=stat.cversion + 1, num_children=stat.num_children - 1
        )
        expected[parent] = expected[parent]._replace(stat=stat)
        if usage := expected.get(key := f"{QUOTA_ROOT}{parent}/zookeeper_stats"):
            count, size = map(int, re.findall(rb"-?\d+", usage.data))
            data = f"count={count - 1},bytes={size - backup[path].stat.data_length}".encode()
            expected[key] = usage._replace(
                data=data, stat=usage.stat._replace(data_length=len(data))
            )
    assert_same(actual, expected)


def assert_same(actual, expected):
    differing = sorted(
        path for path in actual.keys() | expected.keys() if actual.get(path) != expected.get(path)
    )
    shown = [
        f"{path}\n{actual.get(path)!r:.600}\n{expected.get(path)!r:.600}" for path in differing
    ]
    assert not differing, "\n".join([f"{len(differing)} nodes differ", *shown[:3]])
    assert len(expected) > 3


def assert_java_fails(java: Server):
    assert java.launch().wait() != 0
    # Which of these it says depends on the other files, and on whether dataLogDir is set.
    assert re.search("invalid magic number|directory has log files|No snapshot found", java.log())


def kill_at(call: str, number: int) -> list[str]:
    """A wrapper that kills the process as its main thread begins that system call."""
    inject = f"--inject={call}:signal=KILL:when={number}"
    return ["strace", "--daemonize", "--output=/dev/null", f"--trace={call}", inject]
