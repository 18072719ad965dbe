"""Runs Ironkeeper and Java ZooKeeper as real processes, behind one interface."""

from harness.ports import free_port
from harness.servers import Ironkeeper, JavaZooKeeper, Server, Servers
from harness.sessions import kazoo_session
from harness.waiting import wait_until

__all__ = [
    "Ironkeeper",
    "JavaZooKeeper",
    "Server",
    "Servers",
    "free_port",
    "kazoo_session",
    "wait_until",
]
