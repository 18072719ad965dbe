"""Figures with their targets, as a Markdown table and as JSON."""

import json
import math
import os
import statistics
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import ClassVar, Self, TypeVar

from benchmark.generator import Run

PER_SECOND = "/s"


@dataclass
class TableRow(ABC):
    # Where the JSON lists rows of this kind.
    section: ClassVar[str]

    name: str
    title: str

    @property
    @abstractmethod
    def heading(self) -> str:
        """Of the row's table."""

    @abstractmethod
    def cells(self) -> dict[str, str]:
        """By column."""


R = TypeVar("R", bound=TableRow)


@dataclass
class Result(TableRow):
    """One figure. More is better for a rate, and less for anything else."""

    section = "results"

    unit: str
    servers: int = 1
    wanted_ratio: float | None = None
    # A bound on Ironkeeper's figure, for a target that does not depend on Java's.
    wanted_at_most: float | None = None
    # The least share of `limit`.
    wanted_share: float | None = None
    # Each round's figure, under "ironkeeper" and "java".
    figures: dict[str, list[float]] = field(default_factory=dict)
    cpu_us: dict[str, list[float]] = field(default_factory=dict)
    serial_shares: list[float] = field(default_factory=list)
    # What a server that does no work achieves, or the bare disk.
    limit: float | None = None

    @property
    def heading(self) -> str:
        return topology(self.servers)

    def add(self, who: str, figure: float, run: Run | None = None) -> Self:
        self.figures.setdefault(who, []).append(figure)
        if run and run.server_cpu_us is not None:
            self.cpu_us.setdefault(who, []).append(run.server_cpu_us)
        if run and run.generator_cpu_us is not None and who == "ironkeeper":
            self.cpu_us.setdefault("generator", []).append(run.generator_cpu_us)
        if run and run.serial_share is not None:
            self.serial_shares.append(run.serial_share)
        log(f"{self.title}: {who} {amount(figure, self.unit)}")
        return self

    def median(self, who: str) -> float | None:
        return _median(self.figures.get(who))

    def advantage_over(self, other: float | None) -> float | None:
        ours = self.median("ironkeeper")
        if ours is None or other is None:
            return None
        more, less = (ours, other) if self.unit == PER_SECOND else (other, ours)
        return more / less if less > 0 else math.inf

    @property
    def ratio(self) -> float | None:
        return self.advantage_over(self.median("java"))

    @property
    def is_met(self) -> bool | None:
        """Whether all targets are met, of those that there are figures for."""
        ours = self.median("ironkeeper")
        met = []
        if self.wanted_at_most is not None and ours is not None:
            met.append(ours <= self.wanted_at_most)
        if self.wanted_share is not None and (share := self.advantage_over(self.limit)) is not None:
            met.append(share >= self.wanted_share)
        if self.wanted_ratio is not None and self.ratio is not None:
            met.append(self.ratio >= self.wanted_ratio)
        return all(met) if met else None

    def cells(self) -> dict[str, str]:
        wanted = [] if self.wanted_ratio is None else [f"{self.wanted_ratio:g}×"]
        if self.wanted_at_most is not None:
            wanted.append(f"≤ {amount(self.wanted_at_most, self.unit)}")
        if self.wanted_share is not None:
            wanted.append(f"{self.wanted_share:.0%} of the limit")
        return {
            "Ironkeeper": amount(self.median("ironkeeper"), self.unit),
            "Java": amount(self.median("java"), self.unit),
            "Advantage": amount(self.ratio, "×"),
            "Wanted": " and ".join(wanted),
            "Met": verdict(self.is_met),
            "Our CPU per request": amount(_median(self.cpu_us.get("ironkeeper")), " µs"),
            "Java's": amount(_median(self.cpu_us.get("java")), " µs"),
            "The generator's": amount(_median(self.cpu_us.get("generator")), " µs"),
            "Serial share": _percent(_median(self.serial_shares)),
            "Limit": amount(self.limit, self.unit),
            "Our share": _percent(self.advantage_over(self.limit)),
        }


def _median(figures: list[float] | None) -> float | None:
    return statistics.median(figures) if figures else None


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def verdict(is_met: bool | None) -> str:
    return {True: "yes", False: "**no**", None: ""}[is_met]


def amount(figure: float | None, unit: str) -> str:
    if figure is None:
        return ""
    decimals = 0 if figure >= 100 else 1 if figure >= 10 else 2
    return f"{figure:,.{decimals}f}{unit}"


def topology(servers: int) -> str:
    return "One server" if servers == 1 else f"{servers} servers"


def by_heading(results: Sequence[R]) -> dict[str, list[R]]:
    groups: dict[str, list[R]] = {}
    for result in results:
        groups.setdefault(result.heading, []).append(result)
    return groups


def table(heading: str, results: Sequence[TableRow]) -> str:
    """Leaves out the columns that no row fills."""

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rows = [{heading: result.title, **result.cells()} for result in results]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    rule = "|---|" + "--:|" * (len(columns) - 1)
    return "\n".join([line(columns), rule, *(line(map(row.__getitem__, columns)) for row in rows)])


def publish(measuring: Iterable[TableRow], method: str, file: Path) -> None:
    """Prints and saves the results, even those before a failure."""
    method = f"{method} The machine has {os.cpu_count()} cores."
    began = time.monotonic()
    results: list[TableRow] = []
    try:
        for result in measuring:
            results.append(result)
    finally:
        for heading, group in by_heading(results).items():
            print(table(heading, group), end="\n\n")
        if results:
            print(method)
            sections: dict[str, list[object]] = {Result.section: []}
            for result in results:
                sections.setdefault(result.section, []).append(asdict(result))
            document = {"method": method, **sections}
            file.write_text(json.dumps(document, indent=1) + "\n")
            log(f"Saved in {file}, after {time.monotonic() - began:.0f} s")
    if not results:
        sys.exit("These options leave nothing to measure.")


def load(file: Path) -> list[Result]:
    return [Result(**fields) for fields in json.loads(file.read_text())[Result.section]]


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
