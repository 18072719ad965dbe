"""chdb: a recent ClickHouse as a library, with the whole of its client for Keeper."""

import re
import sys
from pathlib import Path

from apps.clickhouse.instance import Instance
from apps.clickhouse.settings import write_settings, zookeeper_nodes
from apps.processes import Driver
from harness.programs import TARGET, built
from harness.servers import Settings

KEEPER_MAPS = "/maps"


class Embedded(Driver, Instance):
    """A process of its own, since chdb reads its settings once. `options` go in `<zookeeper>`."""

    def __init__(self, directory: Path, endpoint: tuple[str, int], options: Settings) -> None:
        self._debug_log = directory / "clickhouse.log"
        settings = {
            "logger": {"level": "debug", "log": self._debug_log, "async": "false"},
            "send_crash_reports": {"enabled": "false"},
            "zookeeper": {**zookeeper_nodes([endpoint]), **options},
            "keeper_map_path_prefix": KEEPER_MAPS,
            "allow_experimental_transactions": 1,
        }
        file = write_settings(directory / "config.xml", settings)
        environment = [
            f"PYTHONPATH={built(TARGET / 'apps/chdb', 'apps')}",
            f"HOME={directory}",
            "AWS_EC2_METADATA_DISABLED=true",
        ]
        program = [sys.executable, "-P", str(Path(__file__).with_name("chdb_driver.py"))]
        super().__init__(
            ["env", "-i", *environment, *program, f"{directory}/data?config-file={file}"],
            directory / "driver.log",
        )

    def sql(self, statement: str) -> list[str]:
        return list(self.call("sql", statement))

    def log(self) -> str:
        return self._debug_log.read_text(errors="replace")

    def sessions(self) -> list[str]:
        """The id of each session that it has had."""
        return re.findall(r"Connected to ZooKeeper at \S+ with session_id (-?\d+)", self.log())

    def enabled_flags(self) -> set[str]:
        return set(re.findall(r"Keeper feature flag (\w+): enabled", self.log()))
