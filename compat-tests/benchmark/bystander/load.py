"""Heavy requests that cost their sender little: encoded beforehand, and their replies skimmed."""

import re
import select
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

from wire.codes import MULTIS, Change, Err, Op
from wire.connection import Connection
from wire.jute import BUFFER, INT, LONG, STRING, Reader, record
from wire.messages import EVENT_XID, FAILED_OP, Reply, Request, decode_message, encode_body, request

# Small enough for the allocator to reuse one block.
CHUNK_BYTES = 100_000
REPLY_HEADER = record(INT, LONG, INT)
REPLY_HEADER_BYTES = 16
CONNECTED = 3


def encoded(sent: Request) -> bytes:
    """A request without its xid."""
    return INT.encode(sent.op) + encode_body(sent)


def multi_of(operation: Request, numbers: Iterable[int]) -> bytes:
    """An encoded multi that repeats the operation, with each number in place of its path's `#`s."""
    end = encode_body(request(Op.MULTI))
    whole = encode_body(request(Op.MULTI, operation)).removesuffix(end)
    template = re.sub(b"##+", lambda run: b"%%0%dd" % len(run[0]), whole.replace(b"%", b"%%"))
    return b"".join([INT.encode(Op.MULTI), *(template % number for number in numbers), end])


class Pipeline:
    """Encoded requests that are sent without waiting. Any number of connections can share them."""

    def __init__(self, requests: Sequence[bytes]) -> None:
        self._ops = [INT.decode(Reader(each)) for each in requests]
        self._frames = b"".join(
            BUFFER.encode(INT.encode(xid) + each) for xid, each in enumerate(requests, 1)
        )

    def run(self, connections: Sequence[Connection], rounds: int = 1) -> Counter[int]:
        """Runs on all the connections at once. Returns how many replies had each error code."""
        with ThreadPoolExecutor(2 * len(connections)) as pool:

            def repeat(connection: Connection) -> Counter[int]:
                errors: Counter[int] = Counter()
                for _ in range(rounds):
                    sending = pool.submit(connection.write, self._frames)
                    errors.update(
                        _skim_reply(connection, *each) for each in enumerate(self._ops, 1)
                    )
                    sending.result()
                del errors[Err.OK]
                return errors

            return sum(pool.map(repeat, connections), Counter())


def _skim_reply(connection: Connection, xid: int, op: int) -> int:
    """Returns the reply's error code, or that of the operation that made a multi fail."""
    length = INT.decode(Reader(connection.read(4)))
    head = connection.read(min(length, CHUNK_BYTES))
    found, _, error = REPLY_HEADER.decode(Reader(head))
    assert found == xid, f"reply {found} came in place of {xid}"
    if op in MULTIS and head.startswith(INT.encode(FAILED_OP), REPLY_HEADER_BYTES):
        reply = decode_message(head + connection.read(length - len(head)), op)
        assert isinstance(reply, Reply)
        return next(int(result.err) for result in reply.fields if result.err != Err.OK)
    for start in range(len(head), length, CHUNK_BYTES):
        connection.read(min(length - start, CHUNK_BYTES))
    return int(error)


def data_event(path: str, zxid: int) -> bytes:
    """The frame that tells a watcher of a setData."""
    header = REPLY_HEADER.encode((EVENT_XID, zxid, Err.OK))
    return BUFFER.encode(header + record(INT, INT, STRING).encode((Change.DATA, CONNECTED, path)))


def drain(connections: Sequence[Connection], length: int) -> set[int]:
    """Takes that many bytes from each. Returns the CRC-32s of the connections that stayed open."""
    sockets = {each.socket.fileno(): each.socket for each in connections}
    left, checksums = dict.fromkeys(sockets, length), dict.fromkeys(sockets, 0)
    buffer = memoryview(bytearray(CHUNK_BYTES))
    with select.epoll() as poller:
        for descriptor in sockets:
            poller.register(descriptor, select.EPOLLIN)
        while left:
            for descriptor, _ in poller.poll():
                try:
                    count = sockets[descriptor].recv_into(buffer)
                except ConnectionError:
                    count = 0
                checksums[descriptor] = zlib.crc32(buffer[:count], checksums[descriptor])
                left[descriptor] -= count
                if not count:
                    del checksums[descriptor]
                if not count or left[descriptor] <= 0:
                    del left[descriptor]
                    poller.unregister(descriptor)
    return set(checksums.values())
