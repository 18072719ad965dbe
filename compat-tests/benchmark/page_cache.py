"""Puts a server's own files into the page cache, or keeps them out of it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

# Often, because random reads would otherwise soon bring all the files back.
EVICT_EVERY_SECONDS = 0.1
CHUNK_BYTES = 1 << 20


def _open_files(directory: Path) -> Iterator[BinaryIO]:
    for parent, _, names in os.walk(directory):
        for name in names:
            # A compaction may have deleted it.
            with suppress(FileNotFoundError), Path(parent, name).open("rb") as file:
                yield file


def warm(directory: Path) -> None:
    for file in _open_files(directory):
        while file.read(CHUNK_BYTES):
            pass


def _evict(directory: Path) -> None:
    for file in _open_files(directory):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def kept_cold(directory: Path) -> Iterator[None]:
    # Dirty pages cannot be evicted.
    for file in _open_files(directory):
        os.fdatasync(file.fileno())
    _evict(directory)
    done = threading.Event()

    def keep_evicting() -> None:
        while not done.wait(EVICT_EVERY_SECONDS):
            _evict(directory)

    evictor = threading.Thread(target=keep_evicting)
    evictor.start()
    try:
        yield
    finally:
        done.set()
        evictor.join()
