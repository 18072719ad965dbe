"""ClickHouse's compressed blocks."""

import struct
from collections.abc import Callable

import lz4.block
from clickhouse_cityhash.cityhash import CityHash128

UNCOMPRESSED, LZ4, ZSTD = 0x02, 0x82, 0x90
MAX_CONTENT_BYTES = 1 << 20
_HEADER = struct.Struct("<BII")


def _checksum(rest: bytes) -> bytes:
    return struct.pack("<QQ", *divmod(CityHash128(rest), 1 << 64))


def block(content: bytes, method: int = LZ4) -> bytes:
    data = lz4.block.compress(content, store_size=False) if method == LZ4 else content
    rest = _HEADER.pack(method, _HEADER.size + len(data), len(content)) + data
    return _checksum(rest) + rest


def blocks(content: bytes, size: int = MAX_CONTENT_BYTES) -> bytes:
    return b"".join(block(content[at : at + size]) for at in range(0, len(content), size))


def read_block(read: Callable[[int], bytes]) -> bytes:
    checksum, header = read(16), read(_HEADER.size)
    method, stored, length = _HEADER.unpack(header)
    data = read(stored - _HEADER.size)
    assert (method, checksum) == (LZ4, _checksum(header + data))
    return bytes(lz4.block.decompress(data, uncompressed_size=length))
