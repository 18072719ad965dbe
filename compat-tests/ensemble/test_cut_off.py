"""A member whose packets to and from the others vanish, while its clients still reach it."""

import time
from contextlib import ExitStack, contextmanager

import pytest

from ensemble.client import Client, create
from ensemble.leader_changes import epoch_of, epoch_of_a_write
from ensemble.test_hosts import Site
from harness import Ironkeeper, holds_for, wait_until
from harness.ensembles import USUAL_TIMING
from harness.marks import long
from wire.codes import Mode, Op
from wire.connection import ClosedError
from wire.handshake import ConnectRequest

pytestmark = [pytest.mark.ours_only, pytest.mark.isolated]

SESSION_SECONDS = 6


@contextmanager
def cut_off(site, sid):
    others = ", ".join(host.address for other, host in site.hosts.items() if other != sid)
    with ExitStack() as rules:
        for hook, field in [("input", "saddr"), ("output", "daddr")]:
            rule = f"ip {field} {{ {others} }} drop"
            rules.enter_context(site.hosts[sid].filtering(hook=hook, rule=rule))
        yield


def is_closed(client):
    try:
        client.do(Op.PING)
    except ClosedError:
        return True
    return False


@pytest.mark.parametrize("sid", [long(1), 3], ids=["follower", "leader"])
def test_a_client_is_let_go_in_time_to_move_and_before_its_lock_is_free(plan, tmp_path, sid):
    site = Site(plan, tmp_path, [Ironkeeper] * 3, USUAL_TIMING)
    ensemble = site.ensemble.form().settle()
    hello = ConnectRequest(SESSION_SECONDS * 1000)
    with (
        Client(ensemble[2]) as rival,
        Client(ensemble[sid], hello) as moving,
        Client(ensemble[sid], hello) as stranded,
    ):
        moving.run(create("/kept", mode=Mode.EPHEMERAL))
        stranded.run(create("/lost", mode=Mode.EPHEMERAL))
        epoch = epoch_of_a_write(rival)
        with cut_off(site, sid):
            cut = time.monotonic()
            wait_until(lambda: all([is_closed(moving), is_closed(stranded)]), "both are closed")
            assert time.monotonic() - cut < SESSION_SECONDS / 3 + 1
            assert rival.latest("/lost")
            with moving.move_to(ensemble[2]) as moved:
                wait_until(lambda: not moved.latest("/lost"), "the stranded session expires")
            assert rival.latest("/kept")
        assert (epoch_of_a_write(rival) > epoch) == (sid == 3)


@pytest.mark.long
def test_a_follower_that_cannot_reach_the_leader_does_not_depose_it(plan, tmp_path):
    site = Site(plan, tmp_path, [Ironkeeper] * 3, USUAL_TIMING)
    ensemble = site.ensemble.form().settle()
    with Client(ensemble[1]) as behind_bad_link, Client(ensemble[2]) as client:
        epoch = epoch_of(ensemble[3])
        with site.hosts[1].filtering(hook="input", rule=f"ip saddr {site.hosts[3].address} drop"):
            assert holds_for(3, lambda: epoch_of_a_write(client) == epoch)
        assert epoch_of_a_write(behind_bad_link) == epoch
