"""Changes of membership, under each kind of leader."""

import socket
from contextlib import suppress

import pytest

from differential.values import CONFIG
from ensemble.agreement import assert_replicates
from ensemble.client import Client
from harness import JavaZooKeeper, free_port, wait_until
from harness.ensembles import QuorumServer
from wire.codes import ANY_VERSION, Change, Err, Op
from wire.connection import ClosedError
from wire.messages import request

ENABLED = {"reconfigEnabled": "true"}


@pytest.fixture
def ensemble(plan, mix):
    return plan(mix, ENABLED).form()


def reconfig(*, joining=None, leaving=None, members=None, version=ANY_VERSION):
    return request(Op.RECONFIG, joining, leaving, members, version)


def lines(ensemble, *sids):
    return ",".join(map(ensemble.line, sids))


def parse(config):
    """The sorted server lines, and the version."""
    *servers, version = config.decode().split("\n")
    return sorted(servers), int(version.removeprefix("version="), 16)


def served_config(server):
    """None while the server is between two roles."""
    with suppress(ClosedError, ConnectionError), Client(server) as client:
        return parse(client.do(Op.GET_DATA, CONFIG, False)[0])


def change(ensemble, *, through, expect, **fields):
    """Reconfigures, and waits until each of the members in `expect` has the new config."""
    with Client(ensemble[through]).as_super() as client:
        [reply] = client.run(reconfig(**fields))
    config, stat = reply.fields
    assert parse(config) == ([ensemble.line(sid) for sid in expect], stat.mzxid)
    await_config(ensemble, expect, stat.mzxid)
    return stat.mzxid


def await_config(ensemble, sids, version):
    expected = [ensemble.line(sid) for sid in sids]
    for server in (ensemble[sid] for sid in sids):
        wait_until(
            lambda server=server: served_config(server) == (expected, version),
            f"{server.address} serves version {version:x} of the config",
        )
        dynamic_file = server.directory / f"zoo.cfg.dynamic.{version:x}"
        assert sorted(dynamic_file.read_text().splitlines()) == expected
        static_lines = server.config_file.read_text().splitlines()
        assert f"dynamicConfigFile={dynamic_file}" in static_lines
        assert not [line for line in static_lines if line.startswith("server.")]
        assert not (server.directory / "zoo.cfg.dynamic.next").exists()


def start_joiner(ensemble, kind):
    """A Java leader lets it follow at once. Ours refuses it until a reconfig names it."""
    sid = ensemble.add(kind)
    ensemble.launch(sid)
    refusal = f"server {sid} is refused: it is not a member"
    wait_until(lambda: ensemble[sid].mode() or refusal in ensemble[3].log(), "it has dialled")


def hand_over(ensemble, *, expect, **fields):
    """A change that ends the leader's term, and may take the reply with it."""
    with Client(ensemble[2]).as_super() as client:
        version = client.ask(Op.SYNC, "/").zxid + 1
        with suppress(ClosedError):
            client.run(reconfig(**fields))
    await_config(ensemble, expect, version)


def test_a_voter_joins_another_leaves_and_all_restart_from_their_files(ensemble, mix):
    await_config(ensemble, [1, 2, 3], version=1 << 32)
    start_joiner(ensemble, mix.learner)
    with Client(ensemble[1]) as watcher:
        watcher.do(Op.GET_DATA, CONFIG, True)
        version = change(ensemble, through=1, joining=lines(ensemble, 4), expect=[1, 2, 3, 4])
        event = watcher.receive()
        assert (event.change, event.path) == (Change.DATA, CONFIG)
    version = change(ensemble, through=3, leaving="2", version=version, expect=[1, 3, 4])

    # These two are a quorum of the last config only.
    ensemble.kill(1, 2)
    assert_replicates(ensemble)
    ensemble.kill(3, 4)
    ensemble.start(1, 4)
    ensemble.start(3)
    await_config(ensemble, [1, 3, 4], version)
    assert_replicates(ensemble)


def test_a_whole_new_config_and_a_member_that_missed_it(ensemble, mix):
    start_joiner(ensemble, mix.bystander)
    ensemble.kill(1)
    with Client(ensemble[2]).as_super() as client:
        [reply] = client.run(reconfig(members=lines(ensemble, 1, 3, 4)))
    ensemble.kill(2)
    ensemble.start(1)
    await_config(ensemble, [1, 3, 4], reply.fields[1].mzxid)
    assert_replicates(ensemble)


def test_a_voter_becomes_an_observer_and_a_voter_again(ensemble):
    for role, mode in [("observer", "observer"), ("participant", "follower")]:
        ensemble.view[1].role = role
        change(ensemble, through=3, joining=lines(ensemble, 1), expect=[1, 2, 3])
        wait_until(lambda mode=mode: ensemble[1].mode() == mode, f"server 1 is {mode}")
        assert_replicates(ensemble)
    ensemble.kill(2)
    assert_replicates(ensemble)


def test_a_leader_that_is_removed_hands_over(ensemble):
    with Client(ensemble[1]) as client:
        hand_over(ensemble, leaving="3", expect=[1, 2])
    wait_until(lambda: "leader" in (ensemble[1].mode(), ensemble[2].mode()), "1 or 2 leads")
    ensemble.kill(3)
    assert_replicates(ensemble)
    client.move_to(ensemble[2]).close()


def test_a_follower_and_then_the_leader_change_their_ports(ensemble):
    old_endpoint = ensemble[1].endpoint
    ensemble[1].port = free_port()
    ensemble.view[1] = QuorumServer(ensemble.view[1].host, "participant")
    change(ensemble, through=2, joining=lines(ensemble, 1), expect=[1, 2, 3])
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(old_endpoint)

    ensemble.view[3] = QuorumServer(ensemble.view[3].host, "participant")
    hand_over(ensemble, joining=lines(ensemble, 3), expect=[1, 2, 3])
    assert_replicates(ensemble)

    # The two that have moved must find each other.
    ensemble.kill(2)
    wait_until(lambda: ensemble.in_role("leader"), "1 or 3 leads")
    assert_replicates(ensemble)


def test_a_refused_change_changes_nothing(ensemble, kind):
    absent = [ensemble.add(kind) for _ in range(2)]
    without_client_port = ensemble.line(4).partition(";")[0]
    refused = [
        (reconfig(leaving="1", version=7), Err.BAD_VERSION),
        (reconfig(leaving="1,2"), Err.BAD_ARGUMENTS),
        (reconfig(joining="nonsense"), Err.BAD_ARGUMENTS),
        (reconfig(joining=without_client_port), Err.BAD_ARGUMENTS),
        (reconfig(members="server.1=nonsense"), Err.BAD_ARGUMENTS),
        (reconfig(members=lines(ensemble, 3, *absent)), Err.NEW_CONFIG_NO_QUORUM),
    ]
    for through in (1, 3):
        with Client(ensemble[through]) as client:
            assert client.error_of(reconfig(leaving="2")) == Err.NO_AUTH
            client.as_super()
            for sent, error in refused:
                assert client.error_of(sent) == error, sent
    await_config(ensemble, [1, 2, 3], version=1 << 32)
    assert_replicates(ensemble)


def test_reconfig_is_off_by_default(plan, kind):
    ensemble = plan([kind] * 3).form()
    with Client(ensemble[1]).as_super() as client:
        assert client.error_of(reconfig(leaving="2")) == Err.RECONFIG_DISABLED
    assert served_config(ensemble[1]) == ([ensemble.line(sid) for sid in (1, 2, 3)], 0)
    assert not list(ensemble[1].directory.glob("zoo.cfg.*"))


@pytest.mark.ours_only
def test_a_java_successor_is_followed_at_once(plan, kind):
    """Its election port closes for a moment, and we once took it for dead and left it waiting."""
    ensemble = plan([kind, JavaZooKeeper, kind], {**ENABLED, "initLimit": 3000}).form()
    hand_over(ensemble, leaving="3", expect=[1, 2])
    assert_replicates(ensemble)


@pytest.mark.ours_only
def test_a_change_that_only_a_dead_leader_logged_does_not_lock_it_out(plan, kind):
    ensemble = plan([kind] * 3, ENABLED).form()
    with Client(ensemble[3]).as_super() as client:
        ensemble[1].pause()
        ensemble[2].pause()
        client.send(reconfig(leaving="1"))
        wait_until((ensemble[3].directory / "zoo.cfg.dynamic.next").exists, "it is proposed")
        ensemble.kill(1, 2, 3)
    ensemble.start(1, 2)
    ensemble.start(3)
    await_config(ensemble, [1, 2, 3], version=1 << 32)


@pytest.mark.ours_only
def test_a_leader_whose_weight_has_become_0_can_be_joined(plan, kind):
    ensemble = plan([kind] * 3, ENABLED).form()
    weights = "group.1=1:2:3,weight.1=2,weight.2=1,weight.3=0"
    with Client(ensemble[3]).as_super() as client:
        client.run(reconfig(members=f"{lines(ensemble, 1, 2, 3)},{weights}"))
    ensemble.kill(2)
    ensemble.start(2)
    assert_replicates(ensemble)
