"""Writes whose whole outcome follows from their number, so that any loss or mix-up shows."""

import time
from contextlib import suppress
from random import Random

from ensemble.client import Client, create, delete
from harness.waiting import TIMEOUT_SECONDS
from wire.codes import Err, Op
from wire.connection import ClosedError
from wire.messages import request

ROOT = "/ledger"
CHILDREN = 40
IN_FLIGHT = 4
SIZES = (8, 200, 700, 5_000)


class Ledger:
    """Step n raises the root's version from n, creates child n and deletes an old one."""

    def __init__(self, server, sizes=SIZES):
        self.sizes = sizes
        self.acknowledged = self.sent = 0
        with Client(server) as client:
            client.run(create(ROOT))

    def payload(self, step):
        random = Random(step)
        return random.randbytes(random.choice(self.sizes))

    def _step(self, step):
        operations = [
            request(Op.SET_DATA, ROOT, str(step).encode(), step),
            create(f"{ROOT}/{step}", self.payload(step)),
        ]
        if step >= CHILDREN:
            operations.append(delete(f"{ROOT}/{step - CHILDREN}"))
        return request(Op.MULTI, *operations)

    def write_until_cut_off(self, server, steps=float("inf")):
        with suppress(ClosedError, ConnectionError):
            self.write(server, steps)

    def write(self, server, steps):
        goal = self.sent + steps
        deadline = time.monotonic() + TIMEOUT_SECONDS
        with Client(server) as client:
            while self.acknowledged < goal:
                assert time.monotonic() < deadline, "the writes are still being acknowledged"
                while self.sent < min(goal, self.acknowledged + IN_FLIGHT):
                    self.sent += 1
                    client.send(self._step(self.sent - 1))
                reply = client.reply()
                assert {reply.err, *(it.err for it in reply.fields)} == {Err.OK}, reply
                self.acknowledged += 1

    def check(self, server):
        """What a server shows counts as acknowledged from then on."""
        with Client(server) as client:
            client.do(Op.SYNC, ROOT)
            reply = client.ask(Op.GET_DATA, ROOT, False)
            assert reply.err == Err.OK, f"acknowledged writes are lost: {ROOT} gives {reply}"
            data, stat = reply.fields
            done = stat.version
            assert done >= self.acknowledged, (
                f"acknowledged writes are lost: {done} of {self.acknowledged} are there"
            )
            assert done <= self.sent
            assert data == (str(done - 1).encode() if done else b"")
            steps = range(done)[-CHILDREN:]
            assert sorted(map(int, client.do(Op.GET_CHILDREN, ROOT, False)[0])) == list(steps)
            replies = client.run(*(request(Op.GET_DATA, f"{ROOT}/{it}", False) for it in steps))
            for step, reply in zip(steps, replies, strict=True):
                assert reply.fields[0] == self.payload(step), f"step {step} has other data"
        self.acknowledged = self.sent = done
