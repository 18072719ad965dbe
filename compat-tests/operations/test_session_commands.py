"""`ironkeeper session`."""

import pytest

from ensemble.client import LOCAL_SESSIONS, Client, create
from harness import Ironkeeper, JavaZooKeeper, wait_until
from harness.command_wire import relay_as_stranger
from harness.maintenance import answer, as_super, assert_refused_to_others, refusal, text
from harness.marks import long
from wire.codes import Change, Mode, Op

pytestmark = pytest.mark.ours_only

RECURSIVE = 1


@pytest.fixture
def ensemble(plan):
    return plan([Ironkeeper] * 3).form().settle()


def name(client):
    return hex(client.session_id)


def queue_for(client, prefix):
    return client.run(create(f"/lock/{prefix}-lock-", mode=Mode.EPHEMERAL_SEQUENTIAL))[0].fields[0]


def assert_expired(client, server):
    assert client.ends()
    with Client(server, client.granted.resume()) as again:
        assert again.granted.timeout_ms == 0


def test_a_lock_leads_to_its_holder_on_another_member(ensemble):
    with Client(ensemble[1], source="127.0.0.7") as holder, Client(ensemble[3]) as waiter:
        holder.do(Op.AUTH, 0, "digest", b"ada:s3cret")
        holder.run(create("/lock"), create("/lock/settings"))
        # The names sort the other way round than their sequence numbers.
        held, awaited = queue_for(holder, "z"), queue_for(waiter, "a")
        # The waiter's node would otherwise reach the holder's member late, and fire the watch.
        assert holder.latest(awaited) is not None
        holder.do(Op.ADD_WATCH, "/config", RECURSIVE)
        holder.do(Op.GET_CHILDREN, "/lock", True)
        waiter.do(Op.EXISTS, held, True)

        for asked in ensemble[2], as_super(ensemble[2]):
            rows = answer(asked, "session list", "--path", "/lock")["sessions"]
            queue = [(it["id"], it["path"], it["connection"]["member"]) for it in rows]
            assert queue == [(name(holder), held, 1), (name(waiter), awaited, 3)]
            for subject in "/lock", held, name(holder):
                shown = answer(asked, "session show", subject)
                assert (shown["id"], shown["ephemerals"]) == (name(holder), [held])
                connection = shown["connection"]
                assert connection["address"] == "{}:{}".format(*holder.socket.getsockname())
                assert connection["users"] == ["digest:ada"]
                assert connection["watches"] == [
                    {"path": "/config", "kinds": ["recursive"]},
                    {"path": "/lock", "kinds": ["child"]},
                ]
        listed = answer(ensemble[2], "session list", "--address", "127.0.0.4/30")["sessions"]
        counts = [
            (it["id"], it["ephemeral_count"], it["connection"]["watch_count"]) for it in listed
        ]
        assert counts == [(name(holder), 1, 2)]
        limited = answer(ensemble[2], "session list", "--limit", 1)
        assert (len(limited["sessions"]), limited["has_more"]) == (1, True)
        assert f"Holds:      {held}\n" in text(ensemble[2], "session show", "/lock")

        ended = text(as_super(ensemble[2]), "session kill", name(holder))
        assert ended == f"Session {name(holder)} has ended.\n"
        event = waiter.receive()
        assert (event.change, event.path) == (Change.DELETED, held)
        assert answer(ensemble[2], "session show", "/lock")["id"] == name(waiter)


def test_a_session_of_a_member_that_is_down_is_listed_and_ended(ensemble):
    with Client(ensemble[1]) as holder, Client(ensemble[3]) as other:
        holder.run(create("/held", mode=Mode.EPHEMERAL))
        ensemble.kill(1)
        listing = answer(ensemble[2], "session list")
        connections = {it["id"]: it["connection"] for it in listing["sessions"]}
        assert connections[name(holder)] is None
        assert connections[name(other)]["member"] == 3
        assert [it["id"] for it in listing["unanswered"]] == [1]
        assert "server 1 does not answer" in text(ensemble[2], "session show", "/held")
        assert answer(ensemble[2], "session kill", name(holder)) == {"ended": name(holder)}
        assert other.latest("/held") is None
        assert "there is no session" in refusal(ensemble[2], "session kill", name(holder))

        ensemble.kill(3)
        wait_until(ensemble.nobody_serves, "the quorum is lost")
        assert "status --cluster" in refusal(ensemble[2], "session kill", name(other))
        assert "status --cluster" in refusal(ensemble[2], "session list")


@pytest.mark.parametrize("settings", [{}, LOCAL_SESSIONS], ids=["global", "local"])
def test_the_client_learns_that_its_session_has_expired(plan, settings):
    ensemble = plan([Ironkeeper] * 3, settings).form().settle()
    for asked, owner in [(1, 1), (1, 2), (3, 1), (2, 3)]:
        with Client(ensemble[owner]) as client:
            assert (
                answer(ensemble[asked], "session show", name(client))["connection"]["member"]
                == owner
            )
            answer(ensemble[asked], "session kill", name(client))
            assert_expired(client, ensemble[owner])


@pytest.mark.parametrize("leader", [JavaZooKeeper, long(Ironkeeper)])
def test_a_session_on_a_java_member_is_ended(plan, leader):
    ensemble = plan([Ironkeeper, JavaZooKeeper, leader]).form()
    with Client(ensemble[2]) as client:
        client.run(create("/held", mode=Mode.EPHEMERAL))
        shown = text(ensemble[1], "session show", "/held")
        assert name(client) in shown
        assert "server 2 is Java" in shown
        answer(ensemble[1], "session kill", name(client))
        assert_expired(client, ensemble[2])
    with Client(ensemble[3]) as reader:
        assert reader.latest("/held") is None


def test_errors_name_their_cause_and_text_stays_text(servers):
    server = servers.start(Ironkeeper)
    with Client(server) as client:
        client.do(Op.AUTH, 0, "digest", b"\x1b[2J\nroot:password")
        for output in text(server, "session list"), text(server, "session show", name(client)):
            assert "digest:\\u{1b}[2J\\nroot" in output
    assert "there is no node" in refusal(server, "session show", "/absent")
    assert "nobody holds" in refusal(server, "session show", "/zookeeper")
    assert "no valid path" in refusal(server, "session list", "--path", "lock/")
    assert "there is no session 0x1" in refusal(server, "session show", "0x1")


def test_a_long_name_and_an_unnumbered_ephemeral_hide_no_holder(servers):
    server = servers.start(Ironkeeper)
    with Client(server) as other, Client(server) as holder:
        other.run(create("/lock"), create("/lock/" + "a" * 70_000, mode=Mode.EPHEMERAL))
        queue_for(holder, "z")
        rows = text(server, "session list", "--path", "/lock").splitlines()[1:]
        assert [row.split()[0] for row in rows] == [name(holder), name(other)]


def test_others_can_neither_see_nor_end_a_session(ensemble):
    with Client(ensemble[2]) as client:
        assert_refused_to_others(ensemble[1], "session list")
        assert_refused_to_others(ensemble[1], "session show", name(client))
        assert_refused_to_others(ensemble[1], "session kill", name(client))
        listing = {"connections": {"sessions": None, "with_paths": True}}
        for request in listing, {"end-session": name(client)}:
            for key in bytes(16), b"guessed guessed!":
                assert "ensemble's secret" in relay_as_stranger(ensemble, 2, request, key)["Err"]
        client.run(create("/alive", mode=Mode.EPHEMERAL))
