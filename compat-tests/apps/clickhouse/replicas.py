"""Debian's ClickHouse server, which is older than all of Keeper's extensions."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from apps.clickhouse.instance import Instance
from apps.clickhouse.settings import write_settings, zookeeper_nodes
from apps.processes import Process
from harness import Ensemble, free_port, wait_until
from harness.ports import LOOPBACK, listens
from harness.programs import TARGET, built
from harness.servers import Settings
from operations.web import fetch

# A third of the default, so that a test can outlast it.
SESSION_TIMEOUT_SECONDS = 10
PASSWORD = secrets.token_hex()
TABLE_PATH = "/clickhouse/tables/visits"


class Replica(Process, Instance):
    """It knows every member of the ensemble, and picks one at random for each session."""

    def __init__(self, name: str, ensemble: Ensemble, directory: Path) -> None:
        self.name = name
        self._ensemble = ensemble
        self._directory = directory / name
        self._directory.mkdir()
        self._http_port = free_port()
        home = built(TARGET / "apps/clickhouse", "apps")
        file = write_settings(self._directory / "config.xml", self._settings())
        super().__init__(
            [str(home / "sbin/clickhouse-server"), f"--config-file={file}"],
            self._directory / "server.log",
            env={"PATH": os.defpath, "LD_LIBRARY_PATH": str(home / "libraries")},
        )

    def _settings(self) -> Settings:
        endpoints = [server.endpoint for server in self._ensemble.members.values()]
        user = {"password": PASSWORD, "networks": {"ip": LOOPBACK}}
        return {
            "logger": {"level": "debug", "console": 1},
            "listen_host": LOOPBACK,
            "http_port": self._http_port,
            "tcp_port": free_port(),
            "interserver_http_host": LOOPBACK,
            "interserver_http_port": free_port(),
            "path": f"{self._directory}/data/",
            "timezone": "UTC",
            "mark_cache_size": 1 << 20,
            "users": {"default": {**user, "profile": "default", "quota": "default"}},
            "profiles": {"default": {"optimize_throw_if_noop": 1}},
            "quotas": {"default": {}},
            "zookeeper": {
                **zookeeper_nodes(endpoints),
                "session_timeout_ms": SESSION_TIMEOUT_SECONDS * 1000,
            },
        }

    def await_start(self) -> None:
        def started() -> bool:
            assert self._process.poll() is None, f"{self.name} has exited:\n{self.log()}"
            return listens((LOOPBACK, self._http_port))

        wait_until(started, f"{self.name} listens")

    def log(self) -> str:
        return self._log_file.read_text(errors="replace")

    def sql(self, statement: str) -> list[str]:
        headers = {"X-ClickHouse-User": "default", "X-ClickHouse-Key": PASSWORD}
        status, body = fetch(self._http_port, "/", headers, statement.encode())
        assert status == 200, f"{self.name}: {statement}: {body.decode()}"
        return body.decode().splitlines()

    def create_table(self) -> None:
        engine = f"ReplicatedMergeTree('{TABLE_PATH}', '{self.name}')"
        self.sql(f"CREATE TABLE visits (id UInt64) ENGINE = {engine} ORDER BY id")
        wait_until(self.session, f"{self.name} is active")

    def insert(self, ids: Iterable[int]) -> None:
        self.sql(f"INSERT INTO visits VALUES {', '.join(f'({each})' for each in ids)}")

    def ids(self) -> list[int]:
        return [int(row) for row in self.sql("SELECT id FROM visits ORDER BY id")]

    def parts(self) -> list[str]:
        return self.sql("SELECT name FROM system.parts WHERE active ORDER BY name")

    def is_writable(self) -> bool:
        return self.sql("SELECT is_readonly, is_session_expired FROM system.replicas") == ["0\t0"]

    def session(self) -> int | None:
        """The session that marks the replica as active."""
        node = f"path = '{TABLE_PATH}/replicas/{self.name}' AND name = 'is_active'"
        owners = self.sql(f"SELECT ephemeralOwner FROM system.zookeeper WHERE {node}")
        return int(owners[0]) if owners else None

    def member(self) -> int:
        """The id of the member that has the replica's connection."""
        entry = f"sid={self.session():#x},"
        members = self._ensemble.up().items()
        [sid] = [sid for sid, server in members if entry in server.four_letter_word("cons")]
        return sid
