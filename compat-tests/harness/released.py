"""The last release, from which a server must be able to upgrade."""

from harness.programs import TARGET, built
from harness.servers import Ironkeeper


class ReleasedIronkeeper(Ironkeeper):
    def command(self, flags: list[str]) -> list[str]:
        binary = built(TARGET / "released/ironkeeper", "target/released/ironkeeper")
        return [str(binary), *super().command(flags)[1:]]
