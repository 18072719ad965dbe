"""Only a listed member, at its listed address, gets a vote, the tree or the secret."""

from contextlib import ExitStack, closing

import pytest

from ensemble.agreement import agreed_tree, assert_replicates, write_through_each
from ensemble.client import Client, create, set_data
from ensemble.conftest import PROPERTIES
from ensemble.members import (
    assert_kept_out,
    launch_first,
    manifest_of,
    shared_identity,
    write,
)
from ensemble.test_reconfig import ENABLED, await_config, reconfig
from harness import Ensemble, Ironkeeper, JavaZooKeeper, holds_for, wait_until
from harness.ensembles import QuorumServer
from harness.marks import long
from harness.relay import Relay
from harness.waiting import is_readable
from input.test_peer_ports import STRANGER, notification
from security.peer import LOOKING, endpoint_of, is_heard, opening
from wire.codes import Err, Mode
from wire.connection import Connection
from wire.handshake import ConnectRequest

pytestmark = pytest.mark.ours_only
TRUSTED = "ironkeeper.trustedPeerAddresses"
# No member is listed here, and 127.0.0.1 would count as any address of the loopback network.
ELSEWHERE = "127.0.0.9"
VAULT = "/vault"
OURS = [Ironkeeper] * 3
EITHER_KIND = [Ironkeeper, long(JavaZooKeeper)]


def formed(servers, settings=None):
    ensemble = Ensemble(servers, OURS, settings, PROPERTIES).form()
    write(ensemble[3], VAULT)
    return ensemble


@pytest.fixture
def through_nat():
    """Gives the lines with which a server reaches these members from ELSEWHERE."""
    with ExitStack() as relays:

        def through_nat(ensemble, *sids):
            lines = {}
            for sid in sids:
                listed = ensemble.view[sid]
                made = [Relay(endpoint, source=ELSEWHERE) for endpoint in listed.endpoints]
                ports = [relays.enter_context(closing(relay)).port for relay in made]
                relayed = QuorumServer(listed.host, listed.role, *ports)
                name, value = ensemble.line(sid).replace(listed.address, relayed.address).split("=")
                lines[name] = value
            return lines

        yield through_nat


def assert_all_take_part(ensemble):
    """Their trees cannot be compared whole: each has its own lines in /zookeeper/config."""
    ensemble.leader()
    written = write_through_each(ensemble)
    for server in ensemble.up().values():
        with Client(server) as client:
            assert all(map(client.latest, written))


def assert_gets_nothing(server, *phrases, says):
    assert_kept_out(server, *phrases, says=says)
    assert holds_for(1, lambda: not server.mode() and not server.catch_ups())


@pytest.mark.parametrize("kind", EITHER_KIND)
def test_an_observer_that_no_member_lists_gets_no_tree(servers, kind):
    ensemble = formed(servers)
    stranger = ensemble[ensemble.add(kind, "observer")].launch()
    assert_gets_nothing(stranger, "server 4 is refused", "not a member", says=ensemble[3])


@pytest.mark.long
def test_a_stranger_that_skips_the_election_gets_no_answer(servers):
    assert not is_heard(endpoint_of(formed(servers), "quorum"), "quorum")


@pytest.mark.long
@pytest.mark.parametrize(("trusted", "joins"), [("127.0.0.8/29", True), ("127.0.0.8", False)])
def test_a_trusted_address_vouches_for_a_stranger(servers, through_nat, trusted, joins):
    ensemble = formed(servers, {TRUSTED: trusted})
    stranger = ensemble[ensemble.add(Ironkeeper, "observer")]
    stranger.settings |= through_nat(ensemble, 1, 2, 3)
    if joins:
        ensemble.launch(4)
        assert_all_take_part(ensemble)
    else:
        assert_gets_nothing(stranger.launch(), "not a member", TRUSTED, says=ensemble[3])


@pytest.fixture
def impostor_of(servers, through_nat):
    """A server that claims id 3 from ELSEWHERE. The highest id dials all of its connections."""

    def impostor_of(ensemble, kind):
        other = Ensemble(servers, [kind] * 3, properties=PROPERTIES)
        other[3].settings |= through_nat(ensemble, 1, 2)
        return other[3]

    return impostor_of


@pytest.mark.parametrize("kind", EITHER_KIND)
def test_a_listed_id_from_another_address_gets_no_tree_and_no_vote(servers, impostor_of, kind):
    ensemble = formed(servers)
    assert_replicates(ensemble)
    ensemble.kill(3)
    leader = ensemble.leader()
    impostor = impostor_of(ensemble, kind).launch()
    refusal = ("server 3 is refused", "listed address", TRUSTED)
    assert_gets_nothing(impostor, *refusal, says=ensemble[leader])

    # With its vote, the one that is left would have a quorum.
    ensemble.kill(3 - leader)
    wait_until(ensemble.nobody_serves, "the last member stops serving")
    assert holds_for(2, lambda: ensemble.nobody_serves() and not impostor.catch_ups())
    ensemble.start(3)
    assert_replicates(ensemble)


@pytest.mark.long
def test_a_listed_id_that_skips_the_election_gets_no_answer(servers):
    ensemble = formed(servers)
    assert_replicates(ensemble)
    ensemble.kill(1)
    with closing(Relay(endpoint_of(ensemble, "quorum"), source=ELSEWHERE)) as relay:
        assert not is_heard((ensemble.view[3].host, relay.port), "quorum", sid=1)


def test_an_id_that_was_never_proved_may_follow_but_gets_no_secret(servers, impostor_of):
    ensemble = Ensemble(servers, OURS, properties=PROPERTIES)
    write(ensemble[ensemble.start(1, 2)], VAULT)
    keys = shared_identity(ensemble[1], ensemble[2]).keys
    impostor = impostor_of(ensemble, Ironkeeper).start()
    with Client(impostor) as client:
        assert client.latest(VAULT)
    assert holds_for(1, lambda: not any(key in manifest_of(impostor).read_bytes() for key in keys))

    impostor.kill()
    ensemble.start(3)
    assert shared_identity(*ensemble.members.values()).keys == keys


def test_our_members_need_no_setting_behind_nat(servers, through_nat):
    ensemble = Ensemble(servers, OURS, properties=PROPERTIES)
    for sid, server in ensemble.members.items():
        server.settings |= through_nat(ensemble, *ensemble.members.keys() - {sid})
    ensemble.form()
    shared_identity(*ensemble.members.values())
    for down in [(3,), (2,), (1, 2, 3)]:
        ensemble.kill(*down)
        if ensemble.up():
            assert_all_take_part(ensemble)
        ensemble.launch(*down)
        assert_all_take_part(ensemble)


@pytest.mark.long
@pytest.mark.parametrize("sid", [1, 3])
def test_java_behind_nat_needs_the_setting_once_its_address_was_proved(servers, through_nat, sid):
    kinds = [JavaZooKeeper if each == sid else Ironkeeper for each in (1, 2, 3)]
    ensemble = Ensemble(servers, kinds, properties=PROPERTIES)
    java, others = ensemble[sid], sorted(ensemble.members.keys() - {sid})
    direct = dict(java.settings)
    relayed = direct | through_nat(ensemble, *others)
    leader = ensemble.start(*others)
    for java.settings in (relayed, relayed, direct):
        ensemble.launch(sid)
        assert_all_take_part(ensemble)
        java.kill()

    java.settings = relayed
    assert_kept_out(java.launch(), f"server {sid} is refused", TRUSTED, says=ensemble[leader])
    ensemble.kill(*others)
    for each in others:
        ensemble[each].settings[TRUSTED] = ELSEWHERE
    ensemble.launch(*others)
    assert_all_take_part(ensemble)


@pytest.mark.parametrize(
    ("kind", "through", "is_needed"),
    [
        (Ironkeeper, 2, True),
        long(Ironkeeper, 2, False),
        long(Ironkeeper, 3, True),
        long(Ironkeeper, 3, False),
        long(JavaZooKeeper, 2, True),
        long(JavaZooKeeper, 3, False),
    ],
)
def test_a_joiner_gets_nothing_until_an_authorised_reconfig(servers, kind, through, is_needed):
    ensemble = formed(servers, ENABLED)
    if is_needed:
        ensemble.kill(1)
    joiner = ensemble[ensemble.add(kind)].launch()
    assert_kept_out(joiner, "server 4 is refused", "reconfig", says=ensemble[3])
    joining = reconfig(joining=ensemble.line(4))
    with Client(ensemble[through]) as client:
        # As in Java, the quorum is checked before the ACL.
        assert client.error_of(joining) == (Err.NEW_CONFIG_NO_QUORUM if is_needed else Err.NO_AUTH)
        assert_gets_nothing(joiner, "server 4 is refused", says=ensemble[3])
        client.as_super().run(joining)
        assert joiner.catch_ups(), "the reconfig has not waited"
    assert_replicates(ensemble)
    assert VAULT in agreed_tree(ensemble)
    if kind is Ironkeeper:
        shared_identity(*ensemble.up().values())


def test_a_strangers_vote_cannot_change_the_membership(servers):
    ensemble = formed(servers, ENABLED)
    await_config(ensemble, [1, 2, 3], version=1 << 32)
    ensemble.kill(1, 2, 3)
    launch_first(ensemble, 1)
    own_line = f"server.{STRANGER}={QuorumServer(ELSEWHERE, 'participant').address}:participant"
    membership = f"{ensemble.line(1)}\n{own_line}\nversion={9 << 32:x}".encode()
    vote = notification(LOOKING, STRANGER, 9 << 32, 1, 9, membership)
    with Connection(endpoint_of(ensemble, "election", 1)) as link:

        def is_answered():
            link.write(vote)
            return is_readable(link.socket)

        link.write(opening("election"))
        wait_until(is_answered, "the member answers")
        answer = link.receive_frame()
    assert ensemble.line(2).encode() in answer and own_line.encode() not in answer
    ensemble.start(2, 3)
    await_config(ensemble, [1, 2, 3], version=1 << 32)


@pytest.mark.long
def test_a_reconfig_that_waits_in_vain_expires_no_session_and_leaves_no_way_in(servers):
    ensemble = formed(servers, ENABLED | {"initLimit": 20})
    ensemble.kill(1)
    absent = ensemble.add(Ironkeeper)
    with (
        Client(ensemble[2]).as_super() as caller,
        Client(ensemble[2], ConnectRequest(1000)) as holder,
    ):
        holder.run(create("/lock", mode=Mode.EPHEMERAL))
        caller.send(reconfig(joining=ensemble.line(absent)))
        wait_until(lambda: "a reconfig names a server" in ensemble[3].log(), "it waits")
        holder.run(set_data("/lock", b"held for longer than its timeout"))
        assert caller.reply().err == Err.NEW_CONFIG_NO_QUORUM
    assert not is_heard(endpoint_of(ensemble, "quorum"), "quorum", sid=absent)
