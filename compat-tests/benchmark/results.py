"""Figures with their targets, as a Markdown table and as JSON."""

import json
import math
import os
import statistics
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

PER_SECOND = "/s"


@dataclass
class Result:
    """One row. More is better for a rate, and less for anything else."""

    name: str
    title: str
    unit: str
    servers: int = 1
    wanted_ratio: float | None = None
    # A bound on Ironkeeper's figure, for a target that does not depend on Java's.
    wanted_at_most: float | None = None
    # Each round's figure, under "ironkeeper" and "java".
    figures: dict[str, list[float]] = field(default_factory=dict)
    cpu_us: dict[str, list[float]] = field(default_factory=dict)
    # What a server that does no work achieves.
    limit: float | None = None

    def add(self, who: str, figure: float, cpu_us: float | None = None) -> Self:
        self.figures.setdefault(who, []).append(figure)
        if cpu_us is not None:
            self.cpu_us.setdefault(who, []).append(cpu_us)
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
        ours = self.median("ironkeeper")
        if self.wanted_at_most is not None and ours is not None:
            return ours <= self.wanted_at_most
        if self.wanted_ratio is not None and self.ratio is not None:
            return self.ratio >= self.wanted_ratio
        return None

    def cells(self) -> dict[str, str]:
        share = self.advantage_over(self.limit)
        wanted = "" if self.wanted_ratio is None else f"{self.wanted_ratio:g}×"
        if self.wanted_at_most is not None:
            wanted = f"≤ {amount(self.wanted_at_most, self.unit)}"
        return {
            "Ironkeeper": amount(self.median("ironkeeper"), self.unit),
            "Java": amount(self.median("java"), self.unit),
            "Advantage": amount(self.ratio, "×"),
            "Wanted": wanted,
            "Met": {True: "yes", False: "**no**", None: ""}[self.is_met],
            "Our CPU per request": amount(_median(self.cpu_us.get("ironkeeper")), " µs"),
            "Java's": amount(_median(self.cpu_us.get("java")), " µs"),
            "Limit": amount(self.limit, self.unit),
            "Our share": "" if share is None else f"{share:.0%}",
        }


def _median(figures: list[float] | None) -> float | None:
    return statistics.median(figures) if figures else None


def amount(figure: float | None, unit: str) -> str:
    if figure is None:
        return ""
    decimals = 0 if figure >= 100 else 1 if figure >= 10 else 2
    return f"{figure:,.{decimals}f}{unit}"


def topology(servers: int) -> str:
    return "One server" if servers == 1 else f"{servers} servers"


def by_topology(results: Sequence[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in sorted(results, key=lambda result: result.servers):
        groups.setdefault(topology(result.servers), []).append(result)
    return groups


def table(heading: str, results: Sequence[Result]) -> str:
    """Leaves out the columns that no row fills."""

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    rows = [{heading: result.title, **result.cells()} for result in results]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    rule = "|---|" + "--:|" * (len(columns) - 1)
    return "\n".join([line(columns), rule, *(line(map(row.__getitem__, columns)) for row in rows)])


def publish(measuring: Iterable[Result], method: str, file: Path) -> None:
    """Prints and saves the results, even those before a failure."""
    method = f"{method} The machine has {os.cpu_count()} cores."
    began = time.monotonic()
    results: list[Result] = []
    try:
        for result in measuring:
            results.append(result)
    finally:
        for heading, group in by_topology(results).items():
            print(table(heading, group), end="\n\n")
        if results:
            print(method)
            document = {"method": method, "results": list(map(asdict, results))}
            file.write_text(json.dumps(document, indent=1) + "\n")
            log(f"Saved in {file}, after {time.monotonic() - began:.0f} s")
    if not results:
        sys.exit("These options leave nothing to measure.")


def load(file: Path) -> list[Result]:
    return [Result(**fields) for fields in json.loads(file.read_text())["results"]]


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
