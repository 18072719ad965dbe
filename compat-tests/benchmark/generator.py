"""Runs `ironkeeper bench`, and notes what it costs the servers."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from benchmark.processes import cpu_seconds, thread_cpu_seconds
from harness.programs import ironkeeper_binary

PIPELINED = {"connections": 32, "in_flight": 64}
LONE = {"connections": 1, "in_flight": 1}
# The standby takes the writer's turns, so the two together are the serial part.
WRITER_THREADS = ("writer", "standby")


@dataclass(frozen=True)
class Run:
    report: dict[str, Any]
    # For each request.
    server_cpu_us: float | None = None
    generator_cpu_us: float | None = None
    # The share of `WRITER_THREADS` in the CPU time, in the server where they are busiest.
    serial_share: float | None = None

    @property
    def rate(self) -> float:
        return float(self.report["requests_per_second"])

    def latency_us(self, percentile: str) -> float:
        return float(self.report["latency_us"][percentile])


class Generator:
    """A run in the background, which ends with its `with` block. Its nodes stay for the next.

    An option such as `in_flight=1` becomes the flag `--in-flight=1`.
    """

    def __init__(self, addresses: Sequence[str], **options: object) -> None:
        flags = [_flag(name, value) for name, value in options.items()]
        self._command = [str(ironkeeper_binary()), "bench", ",".join(addresses), *flags]
        self._process = subprocess.Popen(
            [*self._command, "--keep", "--json"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._lines: list[str] = []

    def wait_for(self, phase: str) -> None:
        """Returns once the generator announces a phase whose name starts so."""
        assert self._process.stderr
        for line in self._process.stderr:
            self._lines.append(line)
            if line.startswith(phase):
                return
        raise self._failure()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def report(self) -> dict[str, Any]:
        assert self._process.stderr and self._process.stdout
        self._lines += self._process.stderr
        if self._process.wait() != 0:
            raise self._failure()
        return dict(json.load(self._process.stdout))

    def require_running(self) -> None:
        if not self.running:
            self.report()
            raise self._failure()

    def _failure(self) -> RuntimeError:
        return RuntimeError(f"`{' '.join(self._command)}` ended so:\n{''.join(self._lines[-10:])}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()


def _flag(name: str, value: object) -> str:
    return f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}"


def _writer_cpu_seconds(pid: int) -> float:
    return sum(thread_cpu_seconds(pid, name) for name in WRITER_THREADS)


def run(addresses: Sequence[str], pids: Sequence[int], **options: object) -> Run:
    """CPU time counts through the warm-up and the measuring, but not the set-up or clean-up."""
    with Generator(addresses, **options) as generator:
        generator.wait_for("Warming up")
        before = {pid: cpu_seconds([pid]) for pid in [*pids, generator.pid]}
        writers_before = {pid: _writer_cpu_seconds(pid) for pid in pids}
        generator.wait_for("Measured")
        spent = {pid: cpu_seconds([pid]) - earlier for pid, earlier in before.items()}
        writers = {pid: _writer_cpu_seconds(pid) - writers_before[pid] for pid in pids}
        report = generator.report()
    us_each = 1e6 / report["requests_with_warm_up"]
    busiest = max(pids, key=writers.__getitem__)
    return Run(
        report,
        server_cpu_us=sum(spent[pid] for pid in pids) * us_each,
        generator_cpu_us=spent[generator.pid] * us_each,
        serial_share=writers[busiest] / spent[busiest] if writers[busiest] else None,
    )
