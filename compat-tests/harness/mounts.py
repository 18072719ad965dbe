"""Wrappers that give a server its own view of the file system, in a mount namespace."""

import shlex
from collections.abc import Mapping
from pathlib import Path


def hiding(*directories: Path) -> list[str]:
    return _mounting(*(["-t", "tmpfs", "none", str(it)] for it in directories if it.exists()))


def on_small_disk(directory: Path, *, mebibytes: int) -> list[str]:
    return _mounting(["-t", "tmpfs", "-o", f"size={mebibytes}m", "none", str(directory)])


def resolving_by(hosts: Path) -> list[str]:
    """Puts `hosts` in place of /etc/hosts. The server sees it change if it is rewritten in place.

    nss_wrapper would need no namespace, but it crashes when two threads look up a name at once.
    """
    return replacing({"/etc/hosts": hosts})


def replacing(files: Mapping[str, Path]) -> list[str]:
    """Puts each file in place of the system's at that path."""
    return _mounting(*(["--bind", str(ours), theirs] for theirs, ours in files.items()))


def _mounting(*mounts: list[str]) -> list[str]:
    commands = [shlex.join(["mount", *arguments]) for arguments in mounts]
    script = " && ".join([*commands, 'exec "$@"'])
    return ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
