"""The first message in each direction."""

from typing import NamedTuple

from wire.jute import BOOL, BUFFER, INT, LONG, Reader, record


class ConnectRequest(NamedTuple):
    """`read_only=None` leaves the last byte out, as old clients do."""

    timeout_ms: int = 30_000
    session_id: int = 0
    password: bytes | None = bytes(16)
    last_zxid: int = 0
    read_only: bool | None = False

    def encode(self) -> bytes:
        fields = (0, self.last_zxid, self.timeout_ms, self.session_id, self.password)
        flag = b"" if self.read_only is None else BOOL.encode(self.read_only)
        return record(INT, LONG, INT, LONG, BUFFER).encode(fields) + flag


class ConnectResponse(NamedTuple):
    protocol_version: int
    timeout_ms: int
    session_id: int
    password: bytes
    read_only_byte: bytes

    @classmethod
    def decode(cls, payload: bytes) -> "ConnectResponse":
        reader = Reader(payload)
        return cls._make((*record(INT, INT, LONG, BUFFER).decode(reader), reader.rest()))

    def resume(self) -> ConnectRequest:
        return ConnectRequest(self.timeout_ms, self.session_id, self.password)


EXPIRED = ConnectResponse(0, 0, 0, bytes(16), b"\0")


def password_of(session_id: int) -> bytes:
    """What `java.util.Random` yields from the id, so that any server can check it."""
    multiplier, modulus = 0x5DEECE66D, 1 << 48
    state = (session_id ^ 0xB3415C00 ^ multiplier) % modulus
    password = b""
    for _ in range(4):
        state = (state * multiplier + 11) % modulus
        password += (state >> 16).to_bytes(4, "little")
    return password
