"""Members without data join an ensemble, but never help it to forget a write."""

import pytest

from ensemble.agreement import agreed_tree, assert_replicates
from ensemble.client import Client, create
from ensemble.conftest import PROPERTIES
from ensemble.members import (
    assert_kept_out,
    has_logged,
    launch_first,
    shared_identity,
    stored_paths,
    whole_copy,
    write,
)
from ensemble.test_reconfig import ENABLED, change, lines
from harness import Ironkeeper, JavaZooKeeper, holds_for, wait_until
from harness.marks import long
from migration.tools import copy_data, run_on
from wire.codes import Mode
from wire.handshake import EXPIRED

pytestmark = pytest.mark.ours_only
WRITTEN = "/acknowledged"
WAITING = "waiting for more members that have data"


def with_a_write(plan, settings=None):
    ensemble = plan([Ironkeeper] * 3, settings).form()
    write(ensemble[3], WRITTEN)
    assert_has_the_write(ensemble)
    return ensemble


def assert_has_the_write(ensemble):
    assert_replicates(ensemble)
    assert WRITTEN in agreed_tree(ensemble)


@pytest.mark.parametrize(("emptied", "lagging"), [(2, 1), long(1, 2)])
def test_an_empty_member_and_a_lagging_one_wait_for_the_third(plan, emptied, lagging):
    ensemble = plan([Ironkeeper] * 3).form()
    assert_replicates(ensemble)
    ensemble.kill(lagging)
    write(ensemble[3], WRITTEN)
    ensemble.kill(emptied, 3)
    ensemble[emptied].wipe()
    # It then backs off more slowly than the other, whose new rounds must not keep it silent.
    ensemble[emptied].properties["zookeeper.fastleader.minNotificationInterval"] = 120

    ensemble.launch(1, 2)
    for sid in (1, 2):
        assert_kept_out(ensemble[sid], WAITING, f"server {emptied} has none", "Start server 3")
    assert holds_for(1, ensemble.nobody_serves)
    ensemble.start(3)
    assert_has_the_write(ensemble)


@pytest.fixture(params=[Ironkeeper, long(JavaZooKeeper)])
def grown(request, servers, plan):
    """Three members that are down. The first, which loses a tie, has a standalone's data."""
    alone = servers.start(request.param, properties=PROPERTIES)
    write(alone, WRITTEN)
    alone.stop()
    ensemble = plan([Ironkeeper] * 3)
    copy_data(alone, ensemble[1])
    return ensemble


def test_empty_members_that_start_first_leave_a_standalones_data_alone(grown):
    grown.start(2, 3)
    grown.launch(1)
    for says in (grown[1], grown[3]):
        assert_kept_out(grown[1], "keeps its data", "start it before them", says=says)
    grown.kill(1, 2, 3)
    assert WRITTEN in stored_paths(grown[1])

    # As the message says.
    grown[2].wipe()
    grown[3].wipe()
    launch_first(grown, 1)
    grown.start(2, 3)
    assert_has_the_write(grown)


@pytest.mark.long
def test_a_standalones_data_is_served_or_kept_if_all_start_at_once(grown):
    grown.launch(3, 2, 1)
    wait_until(lambda: grown[1].mode() or has_logged(grown[1], "keeps its data"), "it is settled")
    if grown[1].mode():
        assert_has_the_write(grown)
    grown.kill(1)
    assert WRITTEN in stored_paths(grown[1])


def restore_in_place(alone):
    """Its history is then of a late epoch."""
    write(alone, "/backed-up")
    backup = alone.data_dir.with_name("backup")
    run_on(alone, "export", "--to", backup)
    alone.stop()
    run_on(alone, "import", backup, "--replace")
    alone.start()


def assert_write_is_set_aside(member):
    assert WRITTEN in stored_paths(whole_copy(member))


@pytest.mark.long
def test_a_standalones_data_is_set_aside_under_an_empty_java_leader(grown):
    for sid in (2, 3):
        grown.replace(sid, JavaZooKeeper)
    grown.start(2, 3)
    grown.start(1)
    assert_write_is_set_aside(grown[1])


@pytest.mark.parametrize(
    ("writer", "restored"),
    [(Ironkeeper, False), long(Ironkeeper, True), long(JavaZooKeeper, False)],
)
def test_a_standalones_data_is_set_aside_if_an_older_copy_leads(servers, plan, writer, restored):
    alone, ensemble = servers.start(writer, properties=PROPERTIES), plan([Ironkeeper] * 3)
    if restored:
        restore_in_place(alone)
    for sid, path in ((3, "/older"), (1, WRITTEN)):
        write(alone, path)
        alone.stop()
        copy_data(alone, ensemble[sid])
        alone.start()
    launch_first(ensemble, 3)
    ensemble.start(2)
    ensemble.start(1)
    assert_write_is_set_aside(ensemble[1])


def test_a_standalone_grows_to_three_one_at_a_time(grown):
    launch_first(grown, 1)
    for sid in (2, 3):
        grown.start(sid)
        assert_has_the_write(grown)
    grown.kill(1)
    assert_has_the_write(grown)


def list_all(ensemble, *sids):
    for sid in sids:
        ensemble[sid].settings |= dict(ensemble.line(each).split("=") for each in ensemble.members)


def restart_each(ensemble, *sids):
    for sid in sids:
        list_all(ensemble, sid)
        ensemble[sid].restart()


def assert_five_can_spare_two(ensemble):
    assert_has_the_write(ensemble)
    shared_identity(*ensemble.members.values())
    ensemble.kill(2, 3)
    assert_has_the_write(ensemble)


def introduce(ensemble, sid):
    """Launches a new server, which then has to wait until the leader lists it."""
    ensemble.launch(sid)
    wait_until(lambda: has_logged(ensemble[sid], "joining a leader"), "it has found the leader")


@pytest.mark.long
def test_three_grow_to_five_by_a_rolling_restart(plan):
    ensemble = with_a_write(plan)
    new = [ensemble.add(Ironkeeper) for _ in range(2)]
    list_all(ensemble, *new)
    for sid in new:
        introduce(ensemble, sid)
    restart_each(ensemble, 1, 2, 3)
    assert_five_can_spare_two(ensemble)


@pytest.mark.long
def test_three_list_five_before_the_new_ones_start(plan):
    ensemble = with_a_write(plan)
    new = [ensemble.add(Ironkeeper) for _ in range(2)]
    list_all(ensemble, *ensemble.members)
    # It takes all three to make a quorum of five.
    for sid in (1, 2, 3):
        ensemble[sid].stop()
        launch_first(ensemble, sid)
    for sid in new:
        ensemble.start(sid)
    assert_five_can_spare_two(ensemble)


@pytest.mark.long
@pytest.mark.parametrize("comes", ["before", "during"])
def test_three_grow_to_five_by_a_rolling_restart_for_each(plan, comes):
    """The new server comes before the first restart, or during it."""
    ensemble = with_a_write(plan)
    for _ in range(2):
        old, new = list(ensemble.members), ensemble.add(Ironkeeper)
        if comes == "before":
            introduce(ensemble, new)
        else:
            ensemble[1].stop()
            launch_first(ensemble, new)
        restart_each(ensemble, *old)
        assert_has_the_write(ensemble)
    assert_five_can_spare_two(ensemble)


@pytest.mark.long
@pytest.mark.parametrize("steps", [[1, 1], [2]], ids=["one_at_a_time", "both"])
def test_three_grow_to_five_by_reconfig(plan, steps):
    ensemble = with_a_write(plan, ENABLED)
    for count in steps:
        new = [ensemble.add(Ironkeeper) for _ in range(count)]
        for sid in new:
            launch_first(ensemble, sid)
        change(ensemble, through=1, joining=lines(ensemble, *new), expect=list(ensemble.members))
    assert_five_can_spare_two(ensemble)


def test_each_disk_is_replaced_in_turn(plan):
    ensemble = with_a_write(plan)
    identity = shared_identity(*ensemble.members.values())
    for sid in (1, 3, 2):
        ensemble.kill(sid)
        ensemble[sid].wipe()
        ensemble.start(sid)
    assert_has_the_write(ensemble)
    assert shared_identity(*ensemble.members.values()) == identity


@pytest.mark.parametrize(("size", "majority"), [(3, (1, 2)), long(5, (1, 3, 4))])
def test_a_first_start_needs_only_a_majority(plan, size, majority):
    ensemble = plan([Ironkeeper] * size)
    write(ensemble[ensemble.start(*majority)], WRITTEN)
    identity = shared_identity(*ensemble.up().values())
    ensemble.kill(*majority)
    ensemble.start(*majority)
    ensemble.start(*ensemble.members.keys() - set(majority))
    assert_has_the_write(ensemble)
    assert shared_identity(*ensemble.members.values()) == identity


def lose_a_majority(ensemble):
    ensemble.kill(1, 2, 3)
    ensemble[2].wipe()
    ensemble[3].wipe()


def test_the_loss_of_a_majority_has_to_be_accepted(plan):
    ensemble = with_a_write(plan)
    with Client(ensemble[1]) as holder:
        holder.run(create("/lock", mode=Mode.EPHEMERAL))
    lose_a_majority(ensemble)
    launch_first(ensemble, 1)
    for sid in (2, 3):
        ensemble.launch(sid)
        for waiting in (1, sid):
            assert_kept_out(ensemble[waiting], WAITING, "ironkeeper accept-loss")
    assert holds_for(1, ensemble.nobody_serves)

    ensemble.kill(1, 2)
    assert "holds no data" in run_on(ensemble[2], "accept-loss", code=3).stderr
    said = run_on(ensemble[1], "accept-loss").stderr
    assert "Any write after zxid 0x" in said and "every session has ended" in said
    ensemble.start(1)
    ensemble.start(2)
    assert_has_the_write(ensemble)
    assert "/lock" not in agreed_tree(ensemble)
    for server in ensemble.members.values():
        with Client(server, holder.granted.resume()) as late:
            assert late.granted == EXPIRED


@pytest.mark.long
def test_a_running_member_cannot_accept_a_loss(plan):
    ensemble = with_a_write(plan)
    run_on(ensemble[1], "accept-loss", code=3)
    assert_has_the_write(ensemble)


@pytest.mark.long
def test_an_empty_majority_begins_anew_and_the_survivor_keeps_its_data(plan):
    ensemble = with_a_write(plan)
    lose_a_majority(ensemble)
    write(ensemble[ensemble.start(2, 3)], "/anew")
    ensemble.launch(1)
    for says in (ensemble[1], ensemble[3]):
        assert_kept_out(ensemble[1], "another ensemble", "keeps its data", says=says)

    ensemble.kill(1)
    assert agreed_tree(ensemble).keys() & {WRITTEN, "/anew"} == {"/anew"}
    lose_a_majority(ensemble)
    run_on(ensemble[1], "accept-loss")
    launch_first(ensemble, 1)
    ensemble.start(2, 3)
    assert_has_the_write(ensemble)
