"""What an administrator does to a cluster. Each change happens inside `trouble(path)`.

A broker that loses the reply to a write repeats it, and may then report its own work as a conflict.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager

from apps.kafka.cluster import EVERYWHERE, Kafka, Replicas
from harness import wait_until

Trouble = Callable[[str], AbstractContextManager[object]]


def create_grow_and_delete_a_topic(kafka: Kafka, trouble: Trouble) -> None:
    topic = kafka.unused_name()
    with trouble(f"/brokers/topics/{topic}"):
        assert kafka.call("createTopic", topic, EVERYWHERE) in ("ok", "TopicExistsException")
        kafka.await_in_sync(topic, EVERYWHERE)
    kafka.await_sends(topic, "hello", "ok")

    with trouble(f"/brokers/topics/{topic}"):
        assert kafka.call("growTopic", topic, 4) == "ok"
        kafka.await_in_sync(topic, EVERYWHERE | {3: [1, 2, 3]})
    assert kafka.call("send", topic, 3, "hello") == "ok"

    with trouble(f"/brokers/topics/{topic}"):
        assert kafka.call("deleteTopic", topic) == "ok"
        wait_until(lambda: not kafka.call("partitions", topic), "the brokers forget the topic")
    wait_until(
        lambda: not kafka.zookeeper.retry(kafka.zookeeper.exists, f"/brokers/topics/{topic}"),
        "the topic's nodes are gone",
    )


def change_a_configuration(kafka: Kafka, trouble: Trouble) -> None:
    topic, message = kafka.new_topic(), "x" * 2000
    kafka.await_sends(topic, message, "ok")
    with trouble(f"/config/topics/{topic}"):
        assert kafka.call("configure", topic, "max.message.bytes", "1000") == "ok"
        kafka.await_sends(topic, message, "RecordTooLargeException")


def change_acls(kafka: Kafka, trouble: Trouble) -> None:
    """The trouble waits for the notice: a broker that repeats the ACL's own write sends none."""
    topic = kafka.new_topic()
    with trouble("/kafka-acl-changes"):
        assert kafka.call("banWrites", topic) == "ok"
        kafka.await_sends(topic, "hello", "TopicAuthorizationException")
    with trouble("/kafka-acl-changes"):
        assert kafka.call("liftBan", topic) == "ok"
        kafka.await_sends(topic, "hello", "ok")


def reassign(kafka: Kafka, trouble: Trouble, topic: str, replicas: Replicas) -> None:
    with trouble(f"/brokers/topics/{topic}"):
        assert kafka.call("reassign", topic, replicas) == "ok"
        kafka.await_in_sync(topic, replicas)
    wait_until(
        lambda: (
            [each["replicas"] for each in kafka.call("partitions", topic)] == [*replicas.values()]
        ),
        "the old replicas are given up",
    )


def elect_a_controller(kafka: Kafka, trouble: Trouble) -> None:
    """Deleting the controller's node causes an election without stopping a broker."""

    def epoch() -> int:
        return int(kafka.zookeeper.retry(kafka.zookeeper.get, "/controller_epoch")[0])

    before = epoch()
    with trouble("/controller_epoch"):
        # The trouble may cost the reply, and a second try would depose the next controller.
        kafka.zookeeper.delete_async("/controller")
        wait_until(lambda: epoch() > before, "a controller is elected")
    kafka.new_topic()


def pairs(shift: int) -> Replicas:
    """Two replicas of each partition. The next shift takes every leader's partition away."""
    return {each: EVERYWHERE[(each + shift) % 3][:2] for each in EVERYWHERE}


ROUTINE = [create_grow_and_delete_a_topic, change_a_configuration, change_acls]
