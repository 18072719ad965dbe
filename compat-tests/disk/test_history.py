"""The history has every acknowledged change after a power cut, and its failures stop no server."""

import errno

import pytest

from disk.faults import PowerCut, anywhere, in_history
from disk.ledger import ROOT, Ledger
from disk.machine import BUSY_DISK, Machine
from disk.volume import Volume
from harness.maintenance import answer
from history.tools import changes, data_of, tree_at
from migration.tools import run_on


def assert_has_every_step(server, ledger, random):
    rows = [it for it in changes(server, ROOT, "--depth", 0) if it["operation"] == "setData"]
    assert [it["new_data"] for it in rows] == list(map(str, range(ledger.acknowledged)))
    for step in random.sample(range(len(rows)), min(3, len(rows))):
        node = tree_at(server, rows[step]["zxid"])[f"{ROOT}/{step}"]
        assert data_of(node) == ledger.payload(step)


@pytest.mark.parametrize("settings", [BUSY_DISK, {}], ids=["flushing", "from_the_log"])
@pytest.mark.slice
def test_power_cuts(servers, random, rounds, count, settings):
    server = servers.start(Machine, settings)
    ledger = Ledger(server)
    for _ in range(rounds(24)):
        aim, index = random.choice([(in_history, 3 if not settings else 12), (anywhere, 80)])
        cut = PowerCut(server, aim, random.randrange(index))
        ledger.write_until_cut_off(server)
        cut.finish(random)
        assert cut.call
        count("power cuts: the history")
        ledger.check(server.start())
        assert_has_every_step(server, ledger, random)


@pytest.mark.slice
def test_power_cuts_of_a_whole_ensemble(trio, random, rounds, count):
    ensemble = trio().form().settle()
    ledger = Ledger(ensemble[1])
    for _ in range(rounds(12)):
        members = list(ensemble.members.values())
        cut = PowerCut(random.choice(members), in_history, random.randrange(12), members)
        ledger.write_until_cut_off(random.choice(members))
        cut.finish(random)
        assert cut.call
        count("power cuts: the history, on three members")
        ensemble.start(1, 2, 3)
        ledger.check(ensemble[1])
        assert_has_every_step(random.choice(members), ledger, random)


@pytest.mark.parametrize("kind", ["write", "sync"])
@pytest.mark.slice
def test_a_failure_leaves_at_most_a_gap(servers, random, count, kind):
    def fail(volume, call):
        if in_history(call) and call.kind == kind:
            if kind == "sync":
                volume.fail_sync(call)
            raise OSError(errno.EIO, "injected")
        return volume.perform(call)

    server = servers.start(Machine, BUSY_DISK)
    ledger = Ledger(server)
    ledger.write(server, 10)
    early = answer(server, "history")["latest"]
    server.fault = fail
    ledger.write(server, 50)
    answer(server, "history")
    assert int(server.mntr()["zk_ironkeeper_history_errors_total"]) > 0
    count("failed calls: the history")
    server.fault = Volume.perform
    ledger.write(server, 30)
    server.lose_power(random)
    ledger.check(server.start())
    rows = changes(server, ROOT, "--depth", 0)
    assert [it["new_data"] for it in rows] == list(map(str, range(90)))[-len(rows) :]
    assert 30 <= len(rows) < 90
    assert "earliest moment" in run_on(server, "inspect", "--at", early, code=3).stderr
