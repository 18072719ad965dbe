"""The log of a run's faults, and their counts."""

from collections import Counter
from datetime import datetime
from typing import TextIO


class Journal:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.faults = Counter[str]()
        self.slowest_recovery = 0.0

    def struck(self, fault: str, description: str) -> None:
        self.faults[fault] += 1
        self._note(f"{fault} {description}")

    def lifted(self, fault: str) -> None:
        self._note(f"lifted {fault}")

    def recovered(self, leader: int, seconds: float) -> None:
        self.slowest_recovery = max(self.slowest_recovery, seconds)
        self._note(f"recovered under {leader}")

    def _note(self, text: str) -> None:
        print(datetime.now().time(), text, file=self._file, flush=True)
