"""What the tests ask of both kinds of ClickHouse."""

from abc import ABC, abstractmethod


class Instance(ABC):
    @abstractmethod
    def sql(self, statement: str) -> list[str]:
        """Returns the rows, with tabs between their values. An error fails an assertion."""

    @abstractmethod
    def log(self) -> str:
        """All that it has logged, down to the level `debug`."""

    def count_of(self, event: str) -> int:
        """One of ClickHouse's counters, which has no row until it is above 0."""
        return sum(map(int, self.sql(f"SELECT value FROM system.events WHERE event = '{event}'")))
