"""A power cut during a conversion or an import leaves one whole history."""

from disk.faults import PowerCut
from disk.ledger import Ledger
from disk.machine import Machine
from disk.test_power_standalone import cut_while_starting
from harness import Ironkeeper, JavaZooKeeper, wait_until
from migration.tools import copy_data, run_on


class Importer(Machine):
    """While it has a `backup`, a launch imports that."""

    backup = None

    def command(self, flags):
        command = super().command(flags)
        if not self.backup:
            return command
        imported = ["import" if word == "serve" else word for word in command]
        return [*imported, str(self.backup), "--replace"]


def everywhere(call):
    return not call.path.name.startswith("LOG")


def test_a_conversion(servers, random, rounds, count):
    java = servers.start(JavaZooKeeper, properties={"zookeeper.preAllocSize": 64})
    ledger = Ledger(java)
    ledger.write(java, 60)
    java.kill()

    def cut_at(index):
        server = copy_data(java, servers.create(Machine))
        calls, _ = cut_while_starting(server, random, index, everywhere)
        ledger.check(server.start())
        server.kill()
        return calls

    for index in random.sample(range(cut_at(float("inf"))), rounds(24)):
        assert cut_at(index) == index
        count("power cuts: conversion")


def test_an_import(servers, random, rounds, count, tmp_path):
    """It leaves the backup's 30 steps or the server's 60, and only the backup once it has ended."""
    original = servers.start(Ironkeeper)
    ledger = Ledger(original)
    ledger.write(original, 30)
    run_on(original, "export", "--to", tmp_path / "backup")
    ledger.write(original, 30)
    original.kill()

    def cut_at(index):
        server = copy_data(original, servers.create(Importer))
        server.backup = tmp_path / "backup"
        cut = PowerCut(server, everywhere, index)
        server.launch()
        wait_until(lambda: not server.running, "the import is over")
        cut.finish(random)
        server.backup, ledger.acknowledged, ledger.sent = None, 30, 60
        ledger.check(server.start())
        server.kill()
        assert ledger.acknowledged in ((30, 60) if cut.call else (30,))
        return cut.passed

    for index in random.sample(range(cut_at(float("inf"))), rounds(24)):
        assert cut_at(index) == index
        count("power cuts: import")
