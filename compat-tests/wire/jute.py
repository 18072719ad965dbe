"""Jute, ZooKeeper's binary encoding, written apart from the server's own codec."""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple


class Reader:
    """A payload and how much of it has been read."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload
        self._offset = 0

    def take(self, length: int) -> bytes:
        start, self._offset = self._offset, self._offset + length
        if length < 0 or self._offset > len(self._payload):
            raise ValueError(f"no {length} bytes at {start} of {self._payload!r:.400}")
        return self._payload[start : self._offset]

    def rest(self) -> bytes:
        return self.take(len(self._payload) - self._offset)


class Codec(NamedTuple):
    encode: Callable[[Any], bytes]
    decode: Callable[[Reader], Any]


def scalar(code: str) -> Codec:
    layout = struct.Struct(">" + code)
    return Codec(layout.pack, lambda reader: layout.unpack(reader.take(layout.size))[0])


def packed(kind: Any, codes: str) -> Codec:
    """A named tuple of scalars."""
    layout = struct.Struct(">" + codes)
    return Codec(
        lambda values: layout.pack(*values),
        lambda reader: kind(*layout.unpack(reader.take(layout.size))),
    )


INT = scalar("i")
LONG = scalar("q")
BOOL = scalar("?")
BYTE = scalar("B")
UNSIGNED = scalar("I")
NULL_LENGTH = -1


def counted(
    encode: Callable[[Any], tuple[int, bytes]], decode: Callable[[Reader, int], Any]
) -> Codec:
    """A value that follows its length, or None."""

    def encode_counted(value: Any) -> bytes:
        length, content = (NULL_LENGTH, b"") if value is None else encode(value)
        return INT.encode(length) + content

    def decode_counted(reader: Reader) -> Any:
        length = INT.decode(reader)
        return None if length == NULL_LENGTH else decode(reader, length)

    return Codec(encode_counted, decode_counted)


def _with_length(content: bytes) -> tuple[int, bytes]:
    return len(content), content


BUFFER = counted(_with_length, Reader.take)
# Surrogate escapes let a test send, and see, bytes that are not UTF-8.
STRING = counted(
    lambda text: _with_length(text.encode(errors="surrogateescape")),
    lambda reader, length: reader.take(length).decode(errors="surrogateescape"),
)


def vector(item: Codec) -> Codec:
    return counted(
        lambda items: (len(items), b"".join(map(item.encode, items))),
        lambda reader, count: [item.decode(reader) for _ in range(count)],
    )


def record(*fields: Codec) -> Codec:
    """A tuple of fields, one after another."""
    return Codec(
        lambda values: b"".join(
            [field.encode(value) for field, value in zip(fields, values, strict=True)]
        ),
        lambda reader: tuple([field.decode(reader) for field in fields]),
    )
