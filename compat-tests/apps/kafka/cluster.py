"""The brokers, their clients, and what they keep in ZooKeeper."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from kazoo.exceptions import NoNodeError

from apps.outage import connect_string
from apps.processes import Driver, Process, java
from harness import Ensemble, free_port, kazoo_session, wait_until
from harness.ports import LOOPBACK

# The brokers that hold each partition, with its preferred leader first.
Replicas = Mapping[int, Sequence[int]]

BROKERS = (1, 2, 3)
# Each broker leads one partition.
EVERYWHERE = {0: [1, 2, 3], 1: [2, 3, 1], 2: [3, 1, 2]}
MESSAGES_AROUND_A_CHANGE = 20

SETTINGS = {
    "authorizer.class.name": "kafka.security.authorizer.AclAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
    "auto.create.topics.enable": "false",
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "zookeeper.session.timeout.ms": 12_000,
    # These only save time and memory.
    "group.initial.rebalance.delay.ms": 0,
    "log.cleaner.enable": "false",
    "offsets.topic.num.partitions": 1,
}


class Kafka(ExitStack):
    def __init__(self, ensemble: Ensemble, directory: Path) -> None:
        super().__init__()
        self.ensemble = ensemble
        self._directory = directory
        self._addresses = {broker: f"{LOOPBACK}:{free_port()}" for broker in BROKERS}
        self._topic_numbers = count(1)

    def start(self) -> None:
        self.zookeeper = self.enter_context(kazoo_session(connect_string(self.ensemble)))
        self.brokers = {broker: self.enter_context(self._broker(broker)) for broker in BROKERS}
        wait_until(lambda: all(self.registrations().values()), "the brokers register")
        command = java("kafka", "Clients", {"brokers": ",".join(self._addresses.values())})
        self.call = self.enter_context(Driver(command, self._directory / "clients.log")).call

    def _broker(self, broker: int) -> Process:
        settings = SETTINGS | {
            "broker.id": broker,
            "listeners": f"PLAINTEXT://{self._addresses[broker]}",
            "log.dirs": self._directory / f"broker-{broker}",
            "zookeeper.connect": connect_string(self.ensemble),
        }
        file = self._directory / f"broker-{broker}.properties"
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        return Process([*java("kafka", "kafka.Kafka"), str(file)], file.with_suffix(".log"))

    def registrations(self) -> dict[int, int | None]:
        """The zxid at which each broker registered. A new session would change it."""
        exists = self.zookeeper.exists
        stats = {each: self.zookeeper.retry(exists, f"/brokers/ids/{each}") for each in BROKERS}
        return {broker: stat and stat.czxid for broker, stat in stats.items()}

    def controller(self) -> int | None:
        with suppress(NoNodeError):
            data, _ = self.zookeeper.retry(self.zookeeper.get, "/controller")
            return int(json.loads(data)["brokerid"])
        return None

    def unused_name(self) -> str:
        return f"topic-{next(self._topic_numbers)}"

    def new_topic(self, replicas: Replicas = EVERYWHERE) -> str:
        topic = self.unused_name()
        assert self.call("createTopic", topic, replicas) == "ok"
        self.await_in_sync(topic, replicas)
        return topic

    def await_in_sync(self, topic: str, replicas: Replicas) -> None:
        wanted = [sorted(brokers) for brokers in replicas.values()]
        wait_until(
            lambda: wanted == [sorted(each["inSync"]) for each in self.call("partitions", topic)],
            f"{topic} is in sync on {wanted}",
        )

    def await_sends(self, topic: str, message: str, outcome: str) -> None:
        """Waits until the leaders of the first three partitions all answer in this way."""
        wait_until(
            lambda: all(self.call("send", topic, each, message) == outcome for each in EVERYWHERE),
            f"each broker answers a message for {topic} with {outcome}",
        )

    def await_messages(self) -> None:
        goal = self.call("acknowledged") + MESSAGES_AROUND_A_CHANGE
        wait_until(lambda: self.call("acknowledged") >= goal, "more messages are acknowledged")

    @contextmanager
    def traffic(self, replicas: Replicas = EVERYWHERE) -> Iterator[str]:
        """Messages flow through a new topic. Each must be consumed once, and in its order."""
        topic = self.new_topic(replicas)
        self.call("startTraffic", topic)
        try:
            self.await_messages()
            yield topic
            self.await_messages()
        finally:
            ledger = self.call("endTraffic")
        assert ledger["consumed"] == ledger["acknowledged"]
