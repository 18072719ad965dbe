"""The files of a server that is running."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


def open_files(directory: Path) -> Iterator[BinaryIO]:
    for parent, _, names in os.walk(directory):
        for name in names:
            # A compaction may have deleted it.
            with suppress(FileNotFoundError), Path(parent, name).open("rb") as file:
                yield file


def disk_bytes(directory: Path) -> int:
    """The lengths of the files, without the room that is only reserved beyond their ends. The
    history of changes does not count, since it fills a budget of its own."""
    files = (it for it in open_files(directory) if Path(it.name).parent.name != "history")
    return sum(os.fstat(file.fileno()).st_size for file in files)
