"""The nodes, and Solr's HTTP interface."""

import json
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from apps.outage import connect_string
from apps.processes import Process, java
from harness import Ensemble, free_port, wait_until
from harness.ports import LOOPBACK
from operations.web import fetch

HERE = Path(__file__).parent


class SolrError(Exception):
    """Solr answered with an error."""


class Node(Process):
    def __init__(self, ensemble: Ensemble, home: Path) -> None:
        self.port = free_port()
        self.name = f"{LOOPBACK}:{self.port}_solr"
        shutil.copy(HERE / "solr.xml", home)
        properties = {
            "host": LOOPBACK,
            "jetty.port": self.port,
            "zkHost": connect_string(ensemble),
            "solr.solr.home": home,
            "solr.install.dir": home,
            "log4j2.configurationFile": HERE / "log4j2.properties",
        }
        super().__init__(java("solr", "Node", properties), home / "solr.log")

    def fetch(self, path: str, body: bytes | None = None, **parameters: Any) -> bytes:
        kind = "octet-stream" if path == "admin/configs" else "json"
        headers = {"Content-Type": f"application/{kind}"}
        status, answer = fetch(self.port, f"/solr/{path}?{urlencode(parameters)}", headers, body)
        if status != 200:
            raise SolrError(f"{path} {parameters} gave {status}: {answer[:2000].decode()}")
        return answer

    def ask(self, path: str, body: bytes | None = None, **parameters: Any) -> Any:
        return json.loads(self.fetch(path, body, **parameters))

    def admin(self, action: str, **parameters: Any) -> Any:
        return self.ask("admin/collections", action=action, **parameters)

    def live_nodes(self) -> set[str]:
        with suppress(ConnectionError, SolrError):
            return set(self.admin("CLUSTERSTATUS")["cluster"]["live_nodes"])
        return set()

    def replicas(self, collection: str) -> list[dict[str, str]]:
        state = self.admin("CLUSTERSTATUS", collection=collection)["cluster"]["collections"]
        shards = state[collection]["shards"].values()
        return [replica for shard in shards for replica in shard["replicas"].values()]

    def zookeeper_status(self) -> Any:
        return self.ask("admin/zookeeper/status")["zkStatus"]


class Cloud(ExitStack):
    def start(self, ensemble: Ensemble, homes: list[Path]) -> None:
        self.nodes = [self.enter_context(Node(ensemble, home)) for home in homes]
        self.await_nodes()

    def await_nodes(self) -> None:
        names = {node.name for node in self.nodes}
        wait_until(lambda: all(node.live_nodes() == names for node in self.nodes), "all nodes live")

    def overseer(self) -> Node:
        name = self.nodes[0].admin("OVERSEERSTATUS")["leader"]
        return next(node for node in self.nodes if node.name == name)
