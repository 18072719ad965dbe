"""A directory that is kept if its run fails."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.programs import TARGET


@contextmanager
def kept_on_failure(name: str, seed: int) -> Iterator[Path]:
    (parent := TARGET / "faults").mkdir(exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix=f"{name}-seed-{seed}-", dir=parent))
    try:
        yield directory
    except BaseException:
        print(f"{name} has failed with SEED={seed}: see {directory}", file=sys.stderr)
        raise
    shutil.rmtree(directory)
