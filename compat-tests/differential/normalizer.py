"""Rewrites one server's messages into terms that another server must share."""

import time
from bisect import bisect_right
from itertools import groupby
from typing import Any, NamedTuple

from differential.deviations import as_utf8, excuse
from wire.codes import MULTIS, Op
from wire.handshake import ConnectResponse
from wire.messages import Event, Reply, Request, Stat

CLOCK_SLACK_MS = 60_000
SOUND_TIME = -1
UNORDERED = {Op.GET_CHILDREN, Op.GET_CHILDREN2, Op.GET_EPHEMERALS, Op.WHO_AM_I}


class Observation(NamedTuple):
    """A reply, and the events that came before it."""

    events: list[Event]
    reply: Reply


class Normalizer:
    """Counts zxids from `origin`, numbers sessions, hides sound times and sorts what has no order.

    Counting from an origin lets servers in different epochs be compared.
    """

    def __init__(self, origin: int) -> None:
        self._origin = origin
        self._skipped: list[int] = []
        self._session_numbers = {0: 0}
        self._times: dict[int, int] = {}
        self._passwords: dict[int, bytes] = {}
        self._password_owners: dict[bytes, int] = {}
        self._closing_zxids: set[int] = set()

    def skip(self, zxid: int) -> None:
        """Leaves out of the count a transaction that the other server does not have."""
        self._skipped.append(zxid)

    def localize(self, request: Request) -> Request:
        """Turn a relative zxid in a request back into this server's."""
        if request.op not in (Op.SET_WATCHES, Op.SET_WATCHES2):
            return request
        zxid, *watches = request.fields
        zxid += self._origin
        for skipped in self._skipped:
            zxid += skipped <= zxid
        return request._replace(fields=(zxid, *watches))

    def granted(self, granted: ConnectResponse) -> ConnectResponse:
        session_id, password = granted.session_id, granted.password
        number = self._session_numbers.setdefault(session_id, len(self._session_numbers))
        # Ours are keyed. Like Java's, each has 16 bytes, and is one session's for good.
        owner = self._password_owners.setdefault(password, session_id)
        first = self._passwords.setdefault(session_id, password)
        is_own = session_id and len(password) == 16 and (owner, first) == (session_id, password)
        return granted._replace(session_id=number, password=b"its own" if is_own else password)

    def answer(self, op: int, events: list[Event], reply: Reply) -> Observation:
        if op == Op.CLOSE_SESSION:
            self._closing_zxids.add(reply.zxid)
        xid, zxid, err, fields, stray = excuse(op, reply)
        reply = Reply(xid, self._zxid(zxid), err, self._fields(op, fields), stray)
        return Observation(self._events(events), reply)

    def _events(self, events: list[Event]) -> list[Event]:
        # A session's ephemerals are deleted in no particular order.
        return [
            event._replace(zxid=self._zxid(zxid), path=as_utf8(event.path))
            for zxid, run in groupby(events, lambda event: event.zxid)
            for event in (sorted(run) if zxid in self._closing_zxids else run)
        ]

    def _fields(self, op: int, fields: tuple[Any, ...]) -> tuple[Any, ...]:
        if not fields:
            return fields
        if op in MULTIS:
            return tuple(
                result._replace(fields=self._fields(result.op, result.fields)) for result in fields
            )
        if op in UNORDERED:
            fields = (sorted(fields[0]), *fields[1:])
        elif op == Op.GET_ACL:
            fields = (_sort_expansions(fields[0]), *fields[1:])
        if isinstance(fields[-1], Stat):
            fields = (*fields[:-1], self._stat(fields[-1]))
        return fields

    def _stat(self, stat: Stat) -> Stat:
        return stat._replace(
            czxid=self._zxid(stat.czxid),
            mzxid=self._zxid(stat.mzxid),
            pzxid=self._zxid(stat.pzxid),
            ctime=self._time(stat.czxid, stat.ctime),
            mtime=self._time(stat.mzxid, stat.mtime),
            ephemeral_owner=self._session_numbers.get(stat.ephemeral_owner, stat.ephemeral_owner),
        )

    def _zxid(self, zxid: int) -> int:
        # 0 and -1 stand for no transaction.
        return zxid if zxid <= 0 else zxid - self._origin - bisect_right(self._skipped, zxid)

    def _time(self, zxid: int, time_ms: int) -> int:
        """A time is sound if it is on the wall clock, and the only one seen for its zxid."""
        if zxid not in self._times and abs(time_ms - time.time() * 1000) < CLOCK_SLACK_MS:
            self._times[zxid] = time_ms
        return SOUND_TIME if self._times.get(zxid) == time_ms else time_ms


def _sort_expansions(acl: list[tuple[int, str, str]]) -> list[tuple[int, str, str]]:
    """An `auth` entry becomes a run of entries with one scheme and the same permissions."""
    return [entry for _, run in groupby(acl, lambda entry: entry[:2]) for entry in sorted(run)]
