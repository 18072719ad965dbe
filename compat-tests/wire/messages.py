"""Requests, replies and events, and their layouts."""

from typing import Any, NamedTuple

from wire.codes import Err, KeeperOp, Op
from wire.jute import (
    BOOL,
    BUFFER,
    BYTE,
    INT,
    LONG,
    STRING,
    UNSIGNED,
    Codec,
    Reader,
    packed,
    record,
    vector,
)

EVENT_XID = -1
FAILED_OP = -1


class Request(NamedTuple):
    """An opcode and its fields in wire order. A multi's fields are requests."""

    op: int
    fields: tuple[Any, ...] = ()
    bytes_cut: int = 0
    padding: bytes = b""


class Stat(NamedTuple):
    czxid: int
    mzxid: int
    ctime: int
    mtime: int
    version: int
    cversion: int
    aversion: int
    ephemeral_owner: int
    data_length: int
    num_children: int
    pzxid: int


class Result(NamedTuple):
    """The outcome of one op of a multi."""

    op: int
    err: int
    fields: tuple[Any, ...]


class Reply(NamedTuple):
    xid: int
    zxid: int
    err: int
    fields: tuple[Any, ...]
    stray: bytes


class Event(NamedTuple):
    zxid: int
    err: int
    change: int
    state: int
    path: str
    stray: bytes


def request(op: int, *fields: Any) -> Request:
    return Request(op, fields)


_MULTI_HEADER = record(INT, BOOL, INT)


def _encode_ops(ops: tuple[Request, ...]) -> bytes:
    parts = [_MULTI_HEADER.encode((op.op, False, -1)) + encode_body(op) for op in ops]
    return b"".join(parts) + _MULTI_HEADER.encode((-1, True, -1))


def _decode_results(reader: Reader) -> tuple[Result, ...]:
    results = []
    while (header := _MULTI_HEADER.decode(reader)) != (-1, True, -1):
        op, done, err = header
        if done:
            raise ValueError(f"a multi ends with {header}")
        # In Keeper's form of multiRead, a failure has its own opcode and no body.
        layout = record(INT) if op == FAILED_OP else _NOTHING if err else _LAYOUTS[op][1]
        results.append(Result(op, err, layout.decode(reader)))
    return tuple(results)


_NOTHING = record()
_STAT = packed(Stat, "qqqqiiiqiiq")
_ACL = vector(record(INT, STRING, STRING))
_STRINGS = vector(STRING)
_MULTI = Codec(_encode_ops, _decode_results)
_CREATE = record(STRING, BUFFER, _ACL, INT)
_READ = record(STRING, BOOL)
_EVENT = record(INT, INT, STRING)
_REPLY_HEADER = record(INT, LONG, INT)

# The request's body, and the reply's.
_LAYOUTS: dict[int | None, tuple[Codec, Codec]] = {
    Op.CREATE: (_CREATE, record(STRING)),
    Op.DELETE: (record(STRING, INT), _NOTHING),
    Op.EXISTS: (_READ, record(_STAT)),
    Op.GET_DATA: (_READ, record(BUFFER, _STAT)),
    Op.SET_DATA: (record(STRING, BUFFER, INT), record(_STAT)),
    Op.GET_ACL: (record(STRING), record(_ACL, _STAT)),
    Op.SET_ACL: (record(STRING, _ACL, INT), record(_STAT)),
    Op.GET_CHILDREN: (_READ, record(_STRINGS)),
    Op.SYNC: (record(STRING), record(STRING)),
    Op.PING: (_NOTHING, _NOTHING),
    Op.GET_CHILDREN2: (_READ, record(_STRINGS, _STAT)),
    Op.CHECK: (record(STRING, INT), _NOTHING),
    Op.MULTI: (_MULTI, _MULTI),
    Op.CREATE2: (_CREATE, record(STRING, _STAT)),
    Op.RECONFIG: (record(STRING, STRING, STRING, LONG), record(BUFFER, _STAT)),
    Op.CHECK_WATCHES: (record(STRING, INT), _NOTHING),
    Op.REMOVE_WATCHES: (record(STRING, INT), _NOTHING),
    Op.CREATE_CONTAINER: (_CREATE, record(STRING, _STAT)),
    Op.CREATE_TTL: (record(STRING, BUFFER, _ACL, INT, LONG), record(STRING, _STAT)),
    Op.MULTI_READ: (_MULTI, _MULTI),
    Op.AUTH: (record(INT, STRING, BUFFER), _NOTHING),
    Op.SET_WATCHES: (record(LONG, *[_STRINGS] * 3), _NOTHING),
    Op.SASL: (record(BUFFER), record(BUFFER)),
    Op.GET_EPHEMERALS: (record(STRING), record(_STRINGS)),
    Op.GET_ALL_CHILDREN_NUMBER: (record(STRING), record(INT)),
    Op.SET_WATCHES2: (record(LONG, *[_STRINGS] * 5), _NOTHING),
    Op.ADD_WATCH: (record(STRING, INT), record(INT)),
    Op.WHO_AM_I: (_NOTHING, record(vector(record(STRING, STRING)))),
    Op.CLOSE_SESSION: (_NOTHING, _NOTHING),
    KeeperOp.FILTERED_LIST: (record(STRING, BOOL, BYTE), record(_STRINGS, _STAT)),
    KeeperOp.CHECK_NOT_EXISTS: (record(STRING, INT), _NOTHING),
    KeeperOp.CREATE_IF_NOT_EXISTS: (_CREATE, record(STRING)),
    KeeperOp.REMOVE_RECURSIVE: (record(STRING, UNSIGNED), _NOTHING),
    KeeperOp.CHECK_STAT: (record(STRING, INT, _STAT), _NOTHING),
    KeeperOp.TRY_REMOVE: (record(STRING, INT), _NOTHING),
    KeeperOp.LIST_WITH_DATA: (
        record(STRING, BOOL, BYTE, BOOL, BOOL),
        record(_STRINGS, _STAT, vector(_STAT), vector(BUFFER)),
    ),
    KeeperOp.LIST_RECURSIVE: (record(STRING, UNSIGNED), record(_STRINGS)),
}
_UNKNOWN_LAYOUTS = (_NOTHING, _NOTHING)


def encode_body(request: Request) -> bytes:
    body = _LAYOUTS.get(request.op, _UNKNOWN_LAYOUTS)[0].encode(request.fields)
    return body[: len(body) - request.bytes_cut] + request.padding


def encode_request(xid: int, request: Request) -> bytes:
    return INT.encode(xid) + INT.encode(request.op) + encode_body(request)


def decode_message(payload: bytes, awaited_op: int | None) -> Reply | Event:
    """Decode an event, or the reply to `awaited_op`."""
    reader = Reader(payload)
    xid, zxid, err = _REPLY_HEADER.decode(reader)
    if xid == EVENT_XID:
        change, state, path = _EVENT.decode(reader)
        return Event(zxid, err, change, state, path, reader.rest())
    layout = _LAYOUTS.get(awaited_op, _UNKNOWN_LAYOUTS)[1] if err == Err.OK else _NOTHING
    return Reply(xid, zxid, err, layout.decode(reader), reader.rest())
