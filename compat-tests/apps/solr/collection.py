"""A collection of two shards with a replica on each node, and what it has acknowledged."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event
from typing import Any

from apps.solr.cloud import Node
from harness import wait_until
from harness.background import in_background

SHARDS = 2
BATCH = 10
PACE_SECONDS = 0.05


class Collection:
    def __init__(self, name: str) -> None:
        self.name = name
        self.acknowledged = 0

    def create(self, node: Node, configuration: str, copies: int = 2) -> None:
        settings = {"collection.configName": configuration, "replicationFactor": copies}
        node.admin("CREATE", name=self.name, numShards=SHARDS, **settings)
        self.await_active(node, copies)

    def await_active(self, node: Node, copies: int = 2) -> None:
        wanted = ["active"] * SHARDS * copies
        wait_until(
            lambda: [replica["state"] for replica in node.replicas(self.name)] == wanted,
            f"all the replicas of {self.name} are active",
        )

    def index(self, node: Node) -> None:
        numbers = range(self.acknowledged, self.acknowledged + BATCH)
        documents = [{"id": str(number), "number": number} for number in numbers]
        node.ask(f"{self.name}/update", json.dumps(documents).encode())
        self.acknowledged += BATCH

    @contextmanager
    def indexing(self, node: Node) -> Iterator[None]:
        """No update may fail while the block runs."""

        def index_until(done: Event) -> None:
            while not done.wait(PACE_SECONDS):
                self.index(node)

        self.index(node)
        with in_background(index_until):
            yield
        self.index(node)

    def check(self, node: Node) -> None:
        """A query finds what it should, and the node's own replicas hold every document."""
        node.ask(f"{self.name}/update", commit="true")
        assert self._find(node, self.name, q="number:[3 TO 6]") == [3, 4, 5, 6]
        cores = [
            each["core"] for each in node.replicas(self.name) if each["node_name"] == node.name
        ]
        held = [each for core in cores for each in self._find(node, core, q="*:*", distrib="false")]
        assert sorted(held) == list(range(self.acknowledged))

    def _find(self, node: Node, index: str, **query: Any) -> list[int]:
        answer = node.ask(f"{index}/select", rows=self.acknowledged + 1, sort="number asc", **query)
        return [document["number"] for document in answer["response"]["docs"]]
