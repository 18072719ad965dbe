"""Runs Ironkeeper and Java ZooKeeper as real processes, behind one interface."""

from harness.ensembles import Ensemble
from harness.ports import free_port
from harness.servers import Ironkeeper, JavaZooKeeper, Server, Servers
from harness.sessions import kazoo_session
from harness.waiting import holds_for, wait_until

__all__ = [
    "Ensemble",
    "Ironkeeper",
    "JavaZooKeeper",
    "Server",
    "Servers",
    "free_port",
    "holds_for",
    "kazoo_session",
    "wait_until",
]
