"""Whether a series of samples has stopped growing."""

from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple


class Gauge(NamedTuple):
    unit: str
    # How a stretch of samples becomes one figure.
    summary: Callable[[Sequence[float]], float]
    # Growth that counts as noise: a share of the earlier figure, plus an amount.
    share: float
    amount: float

    def thirds(self, samples: Sequence[float]) -> list[float]:
        size = len(samples) // 3
        return [self.summary(samples[at * size : (at + 1) * size]) for at in range(3)]

    def is_flat(self, samples: Sequence[float]) -> bool:
        """The first third is for filling the cache and the log."""
        _, middle, last = self.thirds(samples)
        return last <= middle * (1 + self.share) + self.amount


MEMORY = Gauge("MiB of memory", median, share=0.05, amount=1)
# The log grows and is trimmed a segment at a time, so only its peaks can be compared.
DISK = Gauge("MiB of disk", max, share=0.1, amount=4)
HANDLES = Gauge("open handles", median, share=0, amount=4)
