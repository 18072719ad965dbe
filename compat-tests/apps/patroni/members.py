"""Patroni with the PostgreSQL that it runs."""

import json
import os
import pwd
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from apps.processes import Process
from harness import Ensemble, free_port
from harness.ports import LOOPBACK
from harness.programs import TARGET, built
from harness.waiting import TIMEOUT_SECONDS
from operations.web import fetch

SCOPE = "shop"
# The timeout of Patroni's ZooKeeper session. Its newer versions allow no less.
TTL_SECONDS = 20
PASSWORD = secrets.token_hex()


def _account() -> dict[str, Any]:
    """PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextmanager
def reachable_directory() -> Iterator[Path]:
    """Holds the data and a copy of the programs, since root's directories are closed to others."""
    with TemporaryDirectory(prefix="patroni-") as name:
        directory = Path(name)
        shutil.copytree(built(TARGET / "apps/postgresql", "apps"), directory / "usr", symlinks=True)
        if account := _account():
            os.chown(directory, account["user"], account["group"])
        yield directory


class Member(Process):
    def __init__(self, name: str, ensemble: Ensemble, directory: Path, logs: Path) -> None:
        self.name = name
        self._rest_port, self._sql_port = free_port(), free_port()
        self._programs = (directory / "usr/programs").resolve()
        self._data = directory / name
        self._file = directory / f"{name}.yml"
        self._file.write_text(json.dumps(self._configuration(ensemble)))
        self._file.chmod(0o644)
        # None of the user's PG* and PATRONI_* variables may lead to another server.
        self._environment = {"PATH": os.defpath, "HOME": str(directory), "PGPASSWORD": PASSWORD}
        super().__init__(
            [shutil.which("patroni") or "patroni", str(self._file)],
            logs / f"{name}.log",
            cwd=directory,
            env=self._environment,
            **_account(),
        )

    def _configuration(self, ensemble: Ensemble) -> dict[str, object]:
        rest, sql = (f"{LOOPBACK}:{port}" for port in (self._rest_port, self._sql_port))
        return {
            "scope": SCOPE,
            "name": self.name,
            "zookeeper": {"hosts": [server.address for server in ensemble.members.values()]},
            "restapi": {"listen": rest, "connect_address": rest},
            "watchdog": {"mode": "off"},
            "bootstrap": {
                "dcs": {
                    "ttl": TTL_SECONDS,
                    "loop_wait": 1,
                    "retry_timeout": 9,
                    "synchronous_mode": True,
                    "postgresql": {"use_pg_rewind": True},
                },
                "initdb": ["no-sync", {"locale": "C"}],
            },
            "postgresql": {
                "listen": sql,
                "connect_address": sql,
                "bin_dir": str(self._programs),
                "data_dir": str(self._data),
                "pgpass": f"{self._data}.pgpass",
                "authentication": {
                    "superuser": {"username": "postgres", "password": PASSWORD},
                    "replication": {"username": "replicator", "password": PASSWORD},
                },
                "basebackup": {"checkpoint": "fast"},
                "pg_hba": [f"host {each} all {LOOPBACK}/32 md5" for each in ("all", "replication")],
                "parameters": {"unix_socket_directories": "", "jit": "off"},
            },
        }

    def kill(self) -> None:
        """As if the machine had failed: PostgreSQL goes too, without a checkpoint."""
        super().kill()
        if (self._data / "postmaster.pid").exists():
            stop = [f"{self._programs}/pg_ctl", "stop", "--mode=immediate", "-D", str(self._data)]
            subprocess.run(stop, cwd=self._data, env=self._environment, **_account())

    def acts_as(self, role: str) -> bool:
        """Asks the health check that a load balancer would: `primary`, `synchronous` and so on."""
        with suppress(ConnectionError):
            return bool(fetch(self._rest_port, f"/{role}")[0] == 200)
        return False

    def timeline(self) -> int:
        return int(json.loads(fetch(self._rest_port, "/patroni")[1])["timeline"])

    def patronictl(self, *arguments: str) -> str:
        return self._run("patronictl", "--config-file", self._file, *arguments)

    def sql(self, statement: str) -> list[str]:
        server = f"host={LOOPBACK} port={self._sql_port} user=postgres"
        return self._run(self._programs / "psql", "-XqAt", "-c", statement, server).split()

    def _run(self, *command: str | Path) -> str:
        return subprocess.check_output(
            command, env=self._environment, text=True, timeout=TIMEOUT_SECONDS
        )
