"""Shows what passes between a client and its server."""

import socket
import struct
from collections.abc import Iterator

from harness.relay import Relay


class RecordingRelay(Relay):
    """`requests` and `replies` hold the bytes of each connection."""

    def __init__(self, target: tuple[str, int]) -> None:
        self.requests: list[bytearray] = []
        self.replies: list[bytearray] = []
        super().__init__(target)
        self.endpoint = target[0], self.port

    def errors_of(self, op: int) -> set[int]:
        """How the server answered an opcode, on a sole connection with ZooKeeper's framing."""
        [requests], [replies] = self.requests, self.replies
        xids = {xid for xid, sent in _headers(requests, ">ii") if sent == op}
        return {error for xid, _, error in _headers(replies, ">iqi") if xid in xids}

    def chunks_from(self, source: socket.socket) -> Iterator[bytes]:
        record, is_client = bytearray(), source.getsockname() == self.endpoint
        (self.requests if is_client else self.replies).append(record)
        for data in super().chunks_from(source):
            record += data
            yield data


def _headers(stream: bytearray, layout: str) -> Iterator[tuple[int, ...]]:
    """The start of each whole frame after the handshake."""
    rest = memoryview(bytes(stream))
    frames = []
    while len(rest) >= (end := 4 + int.from_bytes(rest[:4])):
        frames.append(rest[4:end])
        rest = rest[end:]
    return (struct.unpack_from(layout, frame) for frame in frames[1:])
