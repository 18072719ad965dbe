"""What an operator does to an ensemble, and expects of it."""

from functools import partial

from ensemble.agreement import assert_replicates
from harness import Ensemble, holds_for, wait_until
from harness.ports import listens
from harness.servers import Settings

# A member that is welcome joins in a fraction of this.
JOINING_SECONDS = 3


def roll_out(ensemble: Ensemble, settings: Settings) -> None:
    """Restarts one member at a time with these settings. Each must rejoin the others."""
    for sid, server in ensemble.members.items():
        server.stop()
        server.settings |= settings
        ensemble.start(sid)
    assert_replicates(ensemble)


def assert_survives_its_leader(ensemble: Ensemble) -> None:
    assert_replicates(ensemble)
    ensemble.kill(leader := ensemble.leader())
    assert_replicates(ensemble)
    ensemble.start(leader)
    assert_replicates(ensemble)


def stay_apart(ensemble: Ensemble, *sids: int) -> bool:
    """Launches members that would be a quorum, and tells whether they fail to become one."""
    ensemble.launch(*sids)
    for sid in sids:
        endpoint = ensemble.view[sid].endpoints[1]
        wait_until(partial(listens, endpoint), "the election port is open")
    return holds_for(JOINING_SECONDS, ensemble.nobody_serves)
