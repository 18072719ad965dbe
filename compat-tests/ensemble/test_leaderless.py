"""What a member does for its clients while it has no leader, and when it lets them go."""

import time

import pytest

from ensemble.client import Client, create, set_data
from ensemble.leader_changes import relayed_link
from ensemble.test_catch_up import FIRST_MISSED, SHORT_HISTORY, write_until_trimmed
from harness import Ironkeeper, wait_until
from harness.marks import long
from wire.codes import Change, Err, Op
from wire.connection import ClosedError
from wire.handshake import ConnectRequest
from wire.messages import decode_message, encode_request, request

pytestmark = pytest.mark.ours_only

PING_XID = -2
# No connection is closed for want of a leader before its test has failed.
PATIENT = {"syncLimit": 300}


def send_ping(client):
    client.send_frames(encode_request(PING_XID, request(Op.PING)))


def assert_ping_overtakes(client):
    """That also shows that the member has taken the requests before the ping."""
    reply = decode_message(client.receive_frame(), Op.PING)
    assert (reply.xid, reply.zxid, reply.err) == (PING_XID, -1, Err.OK)


def leave_unanswered(client, write):
    client.send(write)
    send_ping(client)
    assert_ping_overtakes(client)


def test_reads_and_pings_are_answered_and_a_write_waits_for_the_next_leader(plan):
    ensemble = plan([Ironkeeper] * 3, PATIENT).form().settle()
    with Client(ensemble[1]) as client:
        client.run(create("/node", b"old"))
        ensemble.kill(2, 3)
        assert client.do(Op.GET_DATA, "/node", True)[0] == b"old"
        client.send(set_data("/node", b"new"), request(Op.GET_DATA, "/node", False))
        for _ in range(2):
            send_ping(client)
            assert_ping_overtakes(client)
        ensemble.launch(2)
        [stat] = client.reply().fields
        assert stat.version == 1
        assert client.reply().fields == (b"new", stat)
        assert [(event.change, event.path) for event in client.events] == [(Change.DATA, "/node")]


def test_a_ping_from_before_the_leader_was_lost_is_answered_too(plan):
    ensemble = plan([Ironkeeper] * 3, PATIENT).form().settle()
    with Client(ensemble[1]) as client:
        ensemble.kill(2)
        ensemble[3].pause()
        leave_unanswered(client, create("/node"))
        ensemble.launch(2)
        assert client.reply().fields == ("/node",)


def test_a_connection_closes_after_a_third_of_its_timeout_or_else_sync_limit(plan):
    ensemble = plan([Ironkeeper] * 3, {"tickTime": 200, "syncLimit": 20}).form().settle()
    with Client(ensemble[1]) as patient, Client(ensemble[1], ConnectRequest(6000)) as hasty:
        ensemble.kill(2, 3)
        lost = time.monotonic()
        # The sessions were last confirmed a little before the loss.
        assert hasty.ends()
        assert 1 < time.monotonic() - lost < 3
        patient.do(Op.EXISTS, "/", False)
        assert patient.ends()
        assert 3 < time.monotonic() - lost < 5


@pytest.mark.parametrize("leader_dies", [False, long(True)], ids=["same leader", "new leader"])
def test_a_write_is_not_sent_again_once_its_session_has_resumed_elsewhere(plan, leader_dies):
    ensemble = plan([Ironkeeper] * 3, PATIENT)
    with (
        relayed_link(ensemble) as link,
        Client(ensemble[1]) as leaving,
        Client(ensemble[1]) as staying,
    ):
        with link.outage():
            leave_unanswered(leaving, create("/stale"))
            leave_unanswered(staying, create("/sent-again"))
            moved = leaving.move_to(ensemble[2])
            if leader_dies:
                ensemble.kill(3)
        with moved:
            assert staying.reply().fields == ("/sent-again",)
            assert leaving.ends()
            assert not moved.latest("/stale")


def test_the_connection_that_a_session_has_left_closes_at_the_next_election(plan):
    ensemble = plan([Ironkeeper] * 3, PATIENT).form().settle()
    with Client(ensemble[1]) as left, left.move_to(ensemble[2]) as moved:
        ensemble.kill(3)
        moved.run(create("/moved"))
        assert left.ends()


@pytest.mark.long
def test_a_member_that_needs_a_snap_closes_its_connections(plan):
    ensemble = plan([Ironkeeper] * 3, PATIENT | SHORT_HISTORY)
    with relayed_link(ensemble) as link, Client(ensemble[1]) as client:
        with link.outage():
            with Client(ensemble[3]) as writer:
                writer.run(create(FIRST_MISSED))
            write_until_trimmed(ensemble[3], FIRST_MISSED)
            client.do(Op.EXISTS, "/", False)
        wait_until(lambda: ensemble[1].catch_ups()[-1] == "SNAP", "the member gets a SNAP")
        with pytest.raises(ClosedError):
            client.ask(Op.SYNC, "/")
