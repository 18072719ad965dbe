"""What can go wrong at a file call, and the sorts of call to aim at."""

import errno
import math
import os
import re
import threading
from collections.abc import Callable, Iterable

from disk.volume import Call, Volume

Aim = Callable[[Call], object]

# A reply or an ACK that does not wait for its sync gets this long to go out.
LAST_GASP_SECONDS = 0.03


def in_log(call):
    return "ironkeeper-log" in call.path.parts


def in_segment(call):
    return in_log(call) and re.fullmatch("[0-9a-f]{16}", call.path.name)


def in_tree(call):
    """RocksDB's diagnostics do not count."""
    is_inside = "ironkeeper-tree" in call.path.parts and not in_history(call)
    return is_inside and not call.path.name.startswith("LOG")


def in_history(call):
    return "ironkeeper-tree/history" in str(call.path)


def anywhere(call):
    return in_log(call) or in_tree(call)


class PowerCut:
    """The aimed-at call of that index never returns, nor does any later sync. Then all are killed.

    It falls on `victim`'s calls, and takes `others` with it.
    """

    def __init__(self, victim, aim: Aim, index=math.inf, others: Iterable = ()):
        self.machines = {victim, *others}
        self.aim, self.index = aim, index
        self.passed = 0
        self.call = None
        self._killer = threading.Timer(LAST_GASP_SECONDS, self._kill)
        for machine in self.machines:
            machine.fault = self._watch if machine is victim else self._hold_syncs

    def _watch(self, volume: Volume, call: Call):
        if not self.call and self.aim(call):
            if self.passed == self.index:
                self._killer.start()
                self.call = call
                return None
            self.passed += 1
        return self._hold_syncs(volume, call)

    def _hold_syncs(self, volume: Volume, call: Call):
        return None if self.call and call.kind == "sync" else volume.perform(call)

    def _kill(self):
        for machine in self.machines:
            machine.process.kill()

    def finish(self, random):
        """Cuts the power now if the call has not come. Half of all cuts keep nothing unsynced."""
        if self.call:
            self._killer.join()
        self._kill()
        for machine in self.machines:
            machine.kill()
        self._killer.cancel()
        is_clean = random.random() < 0.5
        for machine in sorted(self.machines, key=lambda it: it.directory):
            machine.lose_power(None if is_clean else random)


class Failure:
    """From the aimed-at call of that index on, such calls fail: all of them, or just that one."""

    # The kinds of call that fail, and how.
    SORTS = {
        "full": (("create", "mkdir", "write", "link"), errno.ENOSPC),
        "failing_writes": (("create", "mkdir", "write", "truncate", "rename", "link"), errno.EIO),
        "failing_syncs": (("sync",), errno.EIO),
    }

    def __init__(self, machine, sort, aim: Aim, index, *, lasts=True):
        self.machine, self.aim, self.index, self.lasts = machine, aim, index, lasts
        self.kinds, self.errno = self.SORTS[sort]
        self.message = os.strerror(self.errno)
        self.failed = []
        self._is_short = False
        machine.fault = self._answer

    def _answer(self, volume: Volume, call: Call):
        # Opening what exists takes no room.
        is_idle = call.kind in ("create", "mkdir") and call.path.exists()
        is_over = self.failed and not self.lasts
        if is_idle or is_over or call.kind not in self.kinds or not self.aim(call):
            return volume.perform(call)
        if self.index > 0:
            self.index -= 1
            return volume.perform(call)
        if call.kind == "write" and not self._is_short:
            self._is_short = True
            half = len(call.data.rstrip(b"\0")) // 2
            return volume.perform(call._replace(data=call.data[: half + 1]))
        if call.kind == "sync":
            volume.fail_sync(call)
        self.failed.append(call)
        raise OSError(self.errno, self.message)

    def lift(self):
        self.machine.fault = Volume.perform
