"""Puts a server's own files into the page cache, or keeps them out of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event

from benchmark.files import disk_bytes, open_files
from benchmark.processes import bytes_read_from_disk
from harness import Server
from harness.background import in_background

# Often, because random reads would otherwise soon bring all the files back.
EVICT_EVERY_SECONDS = 0.1
CHUNK_BYTES = 1 << 20


def warm(directory: Path) -> None:
    for file in open_files(directory):
        while file.read(CHUNK_BYTES):
            pass


def _evict(directory: Path) -> None:
    for file in open_files(directory):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def kept_cold(server: Server) -> Iterator[list[float]]:
    """Gives a list of how warm the tree's files can have got before each eviction.

    That is what the server has read from the disk since the last one, as a share of the files.
    """
    directory = server.data_dir
    # Dirty pages cannot be evicted.
    for file in open_files(directory):
        os.fdatasync(file.fileno())
    _evict(directory)
    size = disk_bytes(directory)
    shares: list[float] = []

    def keep_evicting(done: Event) -> None:
        before = bytes_read_from_disk(server.pid)
        while not done.wait(EVICT_EVERY_SECONDS):
            now = bytes_read_from_disk(server.pid)
            _evict(directory)
            shares.append((now - before) / size)
            before = now

    with in_background(keep_evicting):
        yield shares
