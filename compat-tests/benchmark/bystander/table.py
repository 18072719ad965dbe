"""The benchmark's table of what a bystander goes through, beside Ironkeeper and beside Java."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from benchmark.bystander.cases import CASES, Case
from benchmark.bystander.trial import Outcome, Trial
from benchmark.clusters import heap
from benchmark.options import kinds, scratch_servers
from benchmark.results import TableRow, amount, log, topology, verdict

LONGEST_READ_SECONDS = 0.1
LONGEST_WRITE_SECONDS = 0.5
METHOD = (
    f"A bystander should wait at most {LONGEST_READ_SECONDS * 1e3:g} ms for a read and "
    f"{LONGEST_WRITE_SECONDS * 1e3:g} ms for a write, with no election and nobody else closed. "
    "Each case runs once, on new servers."
)


@dataclass
class CaseResult(TableRow):
    section = "bystander"

    servers: int
    most_resident_mib: int | None = None
    most_disk_mib: int | None = None
    # Under "ironkeeper" and "java". None where the servers failed before the load began.
    outcomes: dict[str, Outcome | None] = field(default_factory=dict)

    @property
    def heading(self) -> str:
        return f"A bystander on {topology(self.servers).lower()}"

    @property
    def is_met(self) -> bool:
        ours = self.outcomes["ironkeeper"]
        return (
            ours is not None
            and not (ours.failure or ours.elections or ours.others_closed)
            and ours.read_seconds <= LONGEST_READ_SECONDS
            and ours.write_seconds <= LONGEST_WRITE_SECONDS
            and (not self._most_mib or self._peak_mib(ours) <= self._most_mib)
        )

    @property
    def _most_mib(self) -> int | None:
        return self.most_resident_mib or self.most_disk_mib

    def _peak_mib(self, outcome: Outcome) -> float:
        return outcome.peak_disk_mib if self.most_disk_mib else outcome.peak_resident_mib

    def cells(self) -> dict[str, str]:
        def pair(column: str, show: Callable[[Outcome], str]) -> dict[str, str]:
            ours, java = map(self.outcomes.get, ["ironkeeper", "java"])
            return {
                column.capitalize(): show(ours) if ours else "",
                f"Java's {column}": show(java) if java else "",
            }

        def peak(outcome: Outcome) -> str:
            return amount(self._peak_mib(outcome), " MiB") if self._most_mib else ""

        where = "on disk" if self.most_disk_mib else "resident"
        return {
            **pair("worst read", lambda it: amount(it.read_seconds * 1e3, " ms")),
            **pair("worst write", lambda it: amount(it.write_seconds * 1e3, " ms")),
            **pair("elections", lambda it: str(it.elections) if self.servers > 1 else ""),
            **pair("others closed", lambda it: f"{it.others_closed:,}"),
            **pair("peak", peak),
            "Wanted peak": f"≤ {self._most_mib:,} MiB {where}" if self._most_mib else "",
            "Met": verdict(self.is_met),
            "Notes": "; ".join(self._notes()),
        }

    def _notes(self) -> Iterator[str]:
        for who, outcome in self.outcomes.items():
            if outcome is None:
                yield f"{who.capitalize()}: failed in the set-up"
            elif outcome.failure:
                yield f"{who.capitalize()}: {outcome.failure}"
            elif outcome.refusals:
                codes = ", ".join(map(str, outcome.refusals))
                yield f"{who.capitalize()}: {sum(outcome.refusals.values()):,} refused with {codes}"


def compare(case: Case, members: int, options: argparse.Namespace) -> CaseResult:
    title = case.title.format(case.size)
    result = CaseResult(case.name, title, members, case.most_resident_mib, case.most_disk_mib)
    for kind in kinds(options):
        with (
            scratch_servers(options) as servers,
            Trial(servers, kind, members, case, heap(options.java_heap)) as trial,
        ):
            who = trial.cluster.name
            try:
                load = trial.set_up()
            except Exception as error:
                log(f"{title}: {who} failed in the set-up with {error!r}")
                result.outcomes[who] = None
                continue
            outcome = result.outcomes[who] = trial.measure(load)
            waits = [
                amount(it * 1e3, " ms") for it in (outcome.read_seconds, outcome.write_seconds)
            ]
            log(f"{title}: {who} {' and '.join(waits)}")
    return result


def compare_all(options: argparse.Namespace) -> Iterator[CaseResult]:
    for members in map(int, options.servers):
        for case in CASES:
            if case.name in options.rows and members in case.servers:
                yield compare(case, members, options)
