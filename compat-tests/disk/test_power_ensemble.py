"""Power cuts in an ensemble: of all its members at once, and of one that is catching up."""

import math
import re

import pytest

from disk.faults import PowerCut, in_log, in_segment, in_tree
from disk.ledger import Ledger
from disk.machine import BUSY_DISK
from disk.recovery import back_up, restore
from ensemble.agreement import agreed_tree
from ensemble.client import Client, create
from ensemble.test_catch_up import ABANDONED, FORCED_SNAP, has_logged
from harness import wait_until

LEARNER = 3


@pytest.mark.parametrize(
    "aim", [pytest.param(in_segment, marks=pytest.mark.slice), in_tree], ids=["broadcast", "flush"]
)
def test_all_members_at_once(trio, random, rounds, count, aim):
    ensemble = trio(BUSY_DISK if aim is in_tree else {}).form()
    ledger = Ledger(ensemble[3])
    for _ in range(rounds(12)):
        sids = random.sample([1, 2, 3], 3)
        victim, entrance = (ensemble[random.choice(sids)] for _ in range(2))
        cut = PowerCut(victim, aim, random.randrange(2, 40), ensemble.members.values())
        ledger.write_until_cut_off(entrance)
        cut.finish(random)
        assert cut.call, "the connection has ended before the cut"
        count(f"power cuts: all members, {'flush' if aim is in_tree else 'broadcast'}")
        # Any two must hold everything.
        ledger.check(ensemble[ensemble.start(*sids[:2])])
        ensemble.start(sids[2])
        agreed_tree(ensemble)


def truncating(learner):
    return lambda call: in_log(call) and "by=TRUNC" in learner.recent_log()


class Snap:
    """One part of a SNAP: filling the new tree, naming it in the log, or deleting the old one."""

    def __init__(self, part):
        self.part = part
        self.new_tree = None

    def __call__(self, call):
        if in_tree(call) and call.kind == "mkdir" and not call.path.exists():
            self.new_tree = call.path
        if not self.new_tree:
            return False
        is_new = call.path.is_relative_to(self.new_tree) or call.path == self.new_tree.parent
        return {
            "filling": in_tree(call) and is_new,
            "naming": in_log(call),
            "deleting": in_tree(call) and not is_new and call.kind in ("unlink", "rmdir"),
        }[self.part]


class CatchUp:
    """The same catch-up again and again, from a copy of the learner's disk."""

    def __init__(self, ensemble, ledger, random):
        self.ensemble, self.ledger, self.random = ensemble, ledger, random
        self.leader, self.learner = ensemble[ensemble.leader()], ensemble[LEARNER]
        self.learner.lose_power(None)
        self.before = back_up(self.learner, self.learner.directory / "before")

    def acks(self):
        return self.leader.log().count(f"a learner is up to date server={LEARNER}")

    def cut_at(self, aim, index):
        """Returns the cut, and whether the learner had acknowledged the leader's history."""
        learner = self.learner
        learner.lose_power(None)
        restore(learner, self.before)
        acks, end = self.acks(), int(self.leader.srvr()["Zxid"], 16)
        cut = PowerCut(learner, aim, index)
        learner.launch()
        wait_until(lambda: cut.call or learner.mode() or not learner.running, "it has caught up")
        assert cut.call or learner.running, "the learner has exited"
        cut.finish(self.random)
        has_acknowledged = self.acks() > acks

        self.ensemble.start(LEARNER)
        kept = int(re.findall(r"last_zxid=(\w+)", learner.recent_log())[-1], 16)
        assert kept >= end or not has_acknowledged, "acknowledged writes are lost"
        self.ledger.check(learner)
        assert ABANDONED not in agreed_tree(self.ensemble)
        return cut, has_acknowledged

    def cut_inside(self, make_aim, times, *, before_ack=True):
        """A first pass counts the calls. One that ends before its cut counts them anew."""
        calls, untried = 0, []
        for _ in range(3 * times + 3):
            untried = untried or self.random.sample(range(calls), calls)
            cut, has_acknowledged = self.cut_at(make_aim(), untried.pop() if calls else math.inf)
            if not cut.call:
                calls, untried = cut.passed, []
            elif not (before_ack and has_acknowledged):
                yield cut.call
                if (times := times - 1) == 0:
                    return
        raise AssertionError("the cuts keep missing their phase")

    def rely_on_learner(self):
        """Once more, and then the learner's disk is the only one that has the latest writes."""
        ensemble, learner = self.ensemble, self.learner
        [other] = [sid for sid in (1, 2) if ensemble[sid] is not self.leader]
        ensemble.kill(other)
        self.ledger.write(self.leader, 5)
        PowerCut(learner, in_log, others=[self.leader]).finish(self.random)
        assert ensemble.start(other, LEARNER) == LEARNER
        self.ledger.check(learner)


def test_trunc(trio, random, rounds, count):
    ensemble = trio({}).form()
    ledger = Ledger(ensemble[LEARNER])
    ledger.write(ensemble[LEARNER], 10)
    with Client(ensemble[LEARNER]) as client:
        for sid in (1, 2):
            ensemble[sid].pause()
        client.send(create(ABANDONED))
        wait_until(lambda: has_logged(ensemble[LEARNER], ABANDONED), "the leader logs the write")
    ensemble.kill(3, 2, 1)
    # A start syncs what the killed process has left.
    ensemble[LEARNER].launch()
    wait_until(lambda: "serving clients" in ensemble[LEARNER].recent_log(), "its log is open")
    ensemble.kill(LEARNER)
    ledger.write(ensemble[ensemble.start(1, 2)], 10)

    catch_up = CatchUp(ensemble, ledger, random)
    for _ in catch_up.cut_inside(lambda: truncating(ensemble[LEARNER]), rounds(24)):
        count("power cuts: a learner, TRUNC")
    catch_up.rely_on_learner()


@pytest.mark.parametrize("part", ["filling", "naming", "deleting"])
def test_snap(trio, random, rounds, count, part):
    ensemble = trio(BUSY_DISK | FORCED_SNAP)
    ledger = Ledger(ensemble[ensemble.start(1, 2)])
    ledger.write(ensemble[1], 20)
    ensemble.start(LEARNER)
    ensemble.kill(LEARNER)
    ledger.write(ensemble[1], 40)

    catch_up = CatchUp(ensemble, ledger, random)
    times = rounds({"filling": 12, "naming": 12, "deleting": 4}[part])
    for _ in catch_up.cut_inside(lambda: Snap(part), times, before_ack=part != "deleting"):
        count(f"power cuts: a learner, SNAP, {part} a tree")
    catch_up.rely_on_learner()
