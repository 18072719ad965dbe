"""Sessions that only one member knows, and the read-only mode that needs them."""

import pytest

from ensemble.agreement import agreed_tree, assert_replicates
from ensemble.client import (
    LOCAL_SESSIONS,
    READ_ONLY_SESSION,
    UPGRADING,
    Client,
    create,
    set_data,
)
from harness import wait_until
from wire.codes import Err, Mode, Op
from wire.connection import ClosedError
from wire.messages import request


def test_a_local_session_uses_no_zxid_and_gets_no_ephemerals(plan, mix):
    ensemble = plan(mix, LOCAL_SESSIONS).form()
    for sid in (1, 3):
        with Client(ensemble[sid]) as client:
            [before] = client.run(create(f"/through-{sid}"))
            with Client(ensemble[sid]) as passing:
                passing.do(Op.CLOSE_SESSION)
            [after] = client.run(set_data(f"/through-{sid}", b"new"))
            assert after.zxid == before.zxid + 1
            ephemeral = create("/mine", mode=Mode.EPHEMERAL)
            assert client.error_of(ephemeral) == Err.EPHEMERAL_ON_LOCAL_SESSION
    assert "/mine" not in agreed_tree(ensemble)


def test_an_ephemeral_upgrades_a_session_which_can_then_move(plan, mix):
    ensemble = plan(mix, UPGRADING).form()
    local_write = create("/local-", mode=Mode.PERSISTENT_SEQUENTIAL)
    ephemeral = create("/mine", mode=Mode.EPHEMERAL)
    for sid in (1, 3):
        for upgrade in (ephemeral, request(Op.MULTI, ephemeral)):
            with Client(ensemble[sid]) as client:
                before, after = client.run(local_write, upgrade)
                assert after.zxid == before.zxid + 2
            assert agreed_tree(ensemble)["/mine"].stat.ephemeral_owner == client.session_id
            with client.move_to(ensemble[2]) as moved:
                moved.do(Op.CLOSE_SESSION)
            assert "/mine" not in agreed_tree(ensemble)


@pytest.mark.ours_only
def test_the_upgrade_of_a_session_does_not_answer_a_request_with_its_xid(plan, kind):
    ensemble = plan([kind] * 3, UPGRADING).form()
    for sid in (1, 3):
        with Client(ensemble[sid]) as client:
            client.last_xid = -1
            [reply] = client.run(create(f"/{sid}", mode=Mode.EPHEMERAL))
            assert (reply.xid, reply.fields[0]) == (0, f"/{sid}")


def test_a_member_without_a_quorum_serves_reads_to_clients_that_ask_for_it(plan, kind):
    ensemble = plan([kind] * 3, LOCAL_SESSIONS, {"readonlymode.enabled": "true"}).form()
    survivor = ensemble[1]
    with Client(survivor) as client:
        client.run(create("/a", b"data"))
    assert survivor.four_letter_word("isro") == "rw"

    ensemble.kill(2, 3)
    wait_until(lambda: survivor.mode() == "read-only", "the survivor is read-only")
    assert survivor.four_letter_word("isro") == "ro"
    with pytest.raises(ClosedError):
        Client(survivor)
    with Client(survivor, READ_ONLY_SESSION) as reader:
        assert reader.granted.read_only_byte == b"\1"
        assert reader.do(Op.GET_DATA, "/a", False)[0] == b"data"
        for write in [create("/b"), request(Op.MULTI, create("/b")), request(Op.SYNC, "/")]:
            assert reader.error_of(write) == Err.NOT_READ_ONLY
        ensemble.start(2)
        assert reader.ends()
    assert survivor.four_letter_word("isro") == "rw"
    assert_replicates(ensemble)


@pytest.mark.ours_only
def test_read_only_mode_has_local_sessions_whatever_the_setting(plan, kind):
    ensemble = plan([kind] * 2, {}, {"readonlymode.enabled": "true"})
    ensemble.form().kill(2)
    wait_until(lambda: ensemble[1].mode() == "read-only", "it serves reads")
    with Client(ensemble[1], READ_ONLY_SESSION) as reader:
        assert f"\t{reader.session_id:#x}\n" in ensemble[1].four_letter_word("dump")
