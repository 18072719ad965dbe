"""What the command lines of the benchmarks share."""

import argparse
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmark.results import log
from harness import Ironkeeper, JavaZooKeeper, Server, Servers
from harness.programs import TARGET

LOG_LINES_SHOWN = 15


def count(text: str) -> int:
    return int(_positive(int(text)))


def seconds(text: str) -> float:
    return _positive(float(text))


def _positive(number: float) -> float:
    if not number > 0:
        raise argparse.ArgumentTypeError("must be positive")
    return number


def directory(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a directory")
    return Path(text).resolve()


def output_file(text: str) -> Path:
    return directory(str(Path(text).parent)) / Path(text).name


def some_of(names: Collection[str], **groups: Collection[str]) -> Callable[[str], list[str]]:
    """A group's name stands for all the names in it."""

    def selection(text: str) -> list[str]:
        chosen = {name for word in text.split(",") for name in groups.get(word, [word])}
        if unknown := chosen - set(names):
            known = ",".join([*names, *groups])
            raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {known}")
        return [name for name in names if name in chosen]

    return selection


def new_parser(
    target: str, about: str | None, rows: Collection[str], **groups: Collection[str]
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"make {target} ARGS=",
        description=about,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    about_rows = (
        f"what to measure, by row or by group: {', '.join(groups)}" if groups else "what to measure"
    )
    add("--rows", type=some_of(rows, **groups), default=",".join(rows), help=about_rows)
    add("--ours", action="store_true", help="leave Java out")
    add("--rounds", type=count, default=3, help="measurements for each median")
    add("--java-heap", default="8g", help="for each Java server")
    # Not the temporary directory, which may be in memory, where a sync costs nothing.
    add("--directory", type=directory, default=TARGET, help="where the servers write")
    add("--json", type=output_file, default=TARGET / f"{target}.json", help="where figures go")
    return parser


def kinds(options: argparse.Namespace) -> list[type[Server]]:
    return [Ironkeeper] if options.ours else [Ironkeeper, JavaZooKeeper]


@contextmanager
def scratch_servers(options: argparse.Namespace) -> Iterator[Servers]:
    """Servers that end with the block, and whose files go with them."""
    with (
        tempfile.TemporaryDirectory(prefix="benchmark-", dir=options.directory) as name,
        Servers(Path(name)) as servers,
    ):
        try:
            yield servers
        except Exception:
            for server in servers.all:
                tail = server.log().splitlines()[-LOG_LINES_SHOWN:]
                log("\n".join([f"The log of {server.directory.name} ends:", *tail]))
            raise
