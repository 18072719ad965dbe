"""Sessions belong to the ensemble, and its leader alone ends them and reaps nodes."""

import pytest

from ensemble.agreement import agreed_tree
from ensemble.client import LONG_SESSION, Client, create, delete, set_data
from harness import holds_for, wait_until
from wire.codes import OPEN_ACL, Change, Err, Mode, Op
from wire.connection import ClosedError
from wire.handshake import EXPIRED, ConnectRequest
from wire.messages import encode_request, request

SHORT_SESSION = ConnectRequest(timeout_ms=2000)
ANY_TIMEOUT = {"minSessionTimeout": 2000, "maxSessionTimeout": 120_000}


def resume(client, server, like):
    resumed = Client(server, client.granted.resume()._replace(timeout_ms=like.timeout_ms))
    assert resumed.granted.timeout_ms == like.timeout_ms
    return resumed


def changes(client):
    client.do(Op.SYNC, "/")
    return [(event.change, event.path) for event in client.events]


@pytest.mark.parametrize("leader_dies", [False, True], ids=["move", "new_leader"])
def test_a_session_keeps_its_ephemerals_and_watches(plan, mix, leader_dies):
    ensemble = plan(mix).form()
    with Client(ensemble[3]) as client:
        client.run(create("/mine", mode=Mode.EPHEMERAL), create("/missed"), create("/later"))
        seen = client.ask(Op.GET_DATA, "/missed", True).zxid
    if leader_dies:
        ensemble.kill(3)
        ensemble.leader()

    with Client(ensemble[2]) as other, client.move_to(ensemble[1]) as moved:
        other.run(set_data("/missed", b"new"))
        assert moved.latest("/mine").ephemeral_owner == client.session_id
        moved.do(Op.SET_WATCHES, seen, ["/missed", "/later"], [], [])
        assert changes(moved) == [(Change.DATA, "/missed")]
        other.run(delete("/later"))
        assert changes(moved)[1:] == [(Change.DELETED, "/later")]
        moved.do(Op.CLOSE_SESSION)
    assert "/mine" not in agreed_tree(ensemble)


def test_a_write_on_the_old_connection_of_a_moved_session_closes_it(plan, mix):
    ensemble = plan(mix).form()
    for origin, destination in [(1, 2), (2, 1), (1, 3), (3, 1)]:
        with Client(ensemble[origin]) as old, old.move_to(ensemble[destination]) as new:
            with pytest.raises(ClosedError):
                old.error_of(create("/stale"))
            # The Java client's xids go on across connections, and Java's server counts on it.
            new.last_xid = old.last_xid
            new.run(create(f"/from-{origin}-to-{destination}"))
    assert "/stale" not in agreed_tree(ensemble)


@pytest.mark.ours_only
@pytest.mark.parametrize(
    "stale", [create("/stale"), create("/stale", mode=99)], ids=["valid", "invalid"]
)
def test_the_old_connections_error_does_not_answer_the_same_xid_on_the_new_one(plan, kind, stale):
    ensemble = plan([kind] * 3).form()
    for attempt in range(20):
        with Client(ensemble[3]) as old, old.move_to(ensemble[1]) as new:
            # The follower wakes to find both the error and the request.
            ensemble[1].pause()
            with pytest.raises(ClosedError):
                old.error_of(stale)
            new.send(create(f"/{attempt}"))
            ensemble[1].resume()
            assert new.last_xid == old.last_xid
            assert new.reply().err == Err.OK


@pytest.mark.ours_only
def test_the_old_connections_write_does_not_answer_the_same_xid_on_the_new_one(plan, mix):
    ensemble = plan(mix).form()
    with Client(ensemble[3]) as client:
        client.run(create("/old"), create("/new"))
    for _ in range(10):
        with Client(ensemble[3]) as old:
            # Some are accepted before the session moves and committed after, and the rest refused.
            # Those once stayed pending for ever, ahead of every other client of their member.
            old.send_frames(*[encode_request(1, set_data("/old", b"old"))] * 1000)
            with old.move_to(ensemble[2]) as new:
                [reply] = new.run(set_data("/new", b""))
                assert (reply.xid, reply.fields[0].data_length) == (1, 0)


def test_a_member_refuses_a_client_that_has_seen_more_than_it_has(plan, kind):
    ensemble = plan([kind] * 3).form()
    with Client(ensemble[1]) as client:
        seen = client.ask(Op.PING).zxid
    with pytest.raises(ClosedError):
        Client(ensemble[1], client.granted.resume()._replace(last_zxid=seen + 1))
    with Client(ensemble[1], client.granted.resume()._replace(last_zxid=seen)) as resumed:
        assert resumed.granted == client.granted


def test_a_session_on_a_follower_lives_while_it_pings_and_expires_in_silence(plan, mix):
    ensemble = plan(mix).form()
    with Client(ensemble[1], SHORT_SESSION) as client, Client(ensemble[2]) as other:
        client.run(create("/mine", mode=Mode.EPHEMERAL))
        assert holds_for(3, lambda: client.ask(Op.PING).err == Err.OK and other.latest("/mine"))
        assert client.ends()
        assert other.latest("/mine") is None
    with Client(ensemble[1], client.granted.resume()) as late:
        assert late.granted == EXPIRED


@pytest.mark.ours_only
@pytest.mark.parametrize("origin", [1, 3], ids=["from_a_follower", "from_the_leader"])
def test_the_old_connection_does_not_cut_a_longer_timeout_short(plan, kind, origin):
    ensemble = plan([kind] * 3, ANY_TIMEOUT | {"tickTime": 200}).form()
    with Client(ensemble[origin], SHORT_SESSION) as old:
        old.run(create("/mine", mode=Mode.EPHEMERAL))
        with resume(old, ensemble[2], LONG_SESSION):
            old.ask(Op.PING)
    with Client(ensemble[2], LONG_SESSION) as other:
        assert holds_for(3, lambda: other.latest("/mine"))


@pytest.mark.ours_only
def test_a_follower_does_not_report_the_old_timeout_after_a_shorter_one(plan, kind):
    ensemble = plan([kind] * 3, ANY_TIMEOUT | {"tickTime": 2000}).form()

    def shorten(path):
        with Client(ensemble[1], LONG_SESSION) as old:
            old.run(create(path, mode=Mode.EPHEMERAL))
            # Long enough for the follower to note it, and too short for two of the leader's pings.
            assert holds_for(0.6, lambda: old.ask(Op.PING).err == Err.OK)
            resume(old, ensemble[1], SHORT_SESSION).close()

    paths = ["/a", "/b", "/c"]
    for path in paths:
        shorten(path)
    with Client(ensemble[2], LONG_SESSION) as other:
        wait_until(lambda: not any(map(other.latest, paths)), "the sessions have expired")


def test_a_new_leader_expires_sessions_and_reaps_nodes_that_it_inherits(plan, mix):
    properties = {"znode.container.checkIntervalMs": 100}
    ensemble = plan([mix.bystander, mix.leader, mix.learner], properties=properties).form()
    with Client(ensemble[3], SHORT_SESSION) as client:
        client.run(
            create("/container", mode=Mode.CONTAINER),
            create("/container/mine", mode=Mode.EPHEMERAL),
            request(Op.CREATE_TTL, "/ttl", b"", OPEN_ACL, Mode.TTL, 2000),
        )
        with client.move_to(ensemble[2]) as moved:
            assert moved.latest("/ttl")
    ensemble.kill(3)
    assert ensemble.leader() == 2
    ensemble.start(3)
    with Client(ensemble[3]) as other:
        wait_until(lambda: not other.latest("/container"), "the container is reaped")
        wait_until(lambda: not other.latest("/ttl"), "the TTL node is reaped")
    assert not {"/container", "/ttl"} & agreed_tree(ensemble).keys()
