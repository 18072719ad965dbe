"""Keeper's writes and checks, alone and in multis."""

import pytest

from ensemble.client import Client, create, delete, set_data
from harness import Ironkeeper
from harness.maintenance import answer
from history.tools import changes, contents, last_zxid
from keeper.client import (
    check_not_exists,
    check_stat,
    create_all,
    create_if_absent,
    keeper_client,
    remove_recursive,
    try_remove,
)
from security.test_audit import entries_through, summaries
from wire.codes import OPEN_ACL, Change, Err, KeeperOp, Mode, Op, Perm
from wire.messages import request

RECURSIVE = 1


def without(permission):
    return [(Perm.ALL & ~permission, "world", "anyone")]


def in_multi(client, *operations):
    reply = client.ask(Op.MULTI, *operations)
    assert (reply.err, reply.stray, len(reply.fields)) == (Err.OK, b"", len(operations))
    return reply.fields


@pytest.fixture(params=["alone", "in a multi"])
def error_of(request, client):
    if request.param == "alone":
        return client.error_of
    return lambda operation: in_multi(client, operation)[0].err


def test_the_checks(client, root, error_of):
    missing, secret = f"{root}/no/node", f"{root}/secret"
    client.run(create(secret, acl=without(Perm.READ)), set_data(root, b"abc"))
    stat = client.latest(root)
    cases = [
        (check_not_exists(missing), Err.OK),
        (check_not_exists(root), Err.NODE_EXISTS),
        (check_not_exists(root, 1), Err.NODE_EXISTS),
        (check_not_exists(root, 0), Err.OK),
        (check_not_exists(secret), Err.NO_AUTH),
        (check_not_exists("no-slash"), Err.BAD_ARGUMENTS),
        (request(KeeperOp.CHECK_STAT, root, 1, stat), Err.OK),
        (check_stat(root, 0), Err.BAD_VERSION),
        (check_stat(missing), Err.NO_NODE),
        (check_stat(secret), Err.NO_AUTH),
        (request(Op.CHECK, root, 0), Err.BAD_VERSION),
        (request(Op.CHECK, root, 1), Err.OK),
    ]
    for field, value in stat._asdict().items():
        wrong = stat._replace(**{field: value + 1})
        cases.append((request(KeeperOp.CHECK_STAT, root, -1, wrong), Err.BAD_VERSION))
    assert [(it, error_of(it)) for it, _ in cases] == cases


def test_what_has_nothing_to_do_succeeds_and_changes_nothing(client, root, error_of):
    node, locked = f"{root}/node", f"{root}/locked"
    client.run(create(node, b"old"), create(f"{node}/child"))
    client.run(create(locked, acl=without(Perm.CREATE | Perm.DELETE)))
    client.do(Op.ADD_WATCH, root, RECURSIVE)
    before = client.latest(root), client.latest(node)
    cases = [
        (create_if_absent(node, b"new", acl=[]), Err.OK),
        (create_if_absent(f"{root}/no/node"), Err.NO_NODE),
        (create_if_absent(node, mode=Mode.PERSISTENT_SEQUENTIAL), Err.BAD_ARGUMENTS),
        (create_if_absent(f"{locked}/a"), Err.NO_AUTH),
        (create_if_absent(f"{root}/new", acl=[]), Err.INVALID_ACL),
        (try_remove(node), Err.OK),
        (try_remove(f"{node}/child", 5), Err.OK),
        (try_remove(f"{root}/no/node"), Err.OK),
        (try_remove(f"{locked}/missing"), Err.NO_AUTH),
        (remove_recursive(f"{root}/no/node"), Err.OK),
        (remove_recursive(node, 1), Err.NOT_EMPTY),
        (remove_recursive("/"), Err.BAD_ARGUMENTS),
        (remove_recursive("/zookeeper"), Err.BAD_ARGUMENTS),
    ]
    assert [(it, error_of(it)) for it, _ in cases] == cases
    assert (client.latest(root), client.latest(node)) == before and not client.events


def test_a_removal_is_one_transaction_with_an_event_for_each_node(client, follower, root, error_of):
    top = f"{root}/top"
    create_all(client, [top, f"{top}/a", f"{top} b", f"{top}/a/x"])
    with Client(follower) as other:
        other.run(create(f"{top}/e", mode=Mode.EPHEMERAL))
    client.do(Op.ADD_WATCH, root, RECURSIVE)
    cversion = client.latest(root).cversion
    assert error_of(remove_recursive(top, 3)) == Err.NOT_EMPTY
    assert error_of(remove_recursive(top, 4)) == Err.OK
    stat = client.latest(root)
    assert (stat.cversion, stat.num_children) == (cversion + 1, 1)
    assert [it.path.removeprefix(top) for it in client.events] == ["/e", "/a/x", "/a", ""]
    assert {(it.change, it.zxid) for it in client.events} == {(Change.DELETED, stat.pzxid)}
    assert error_of(remove_recursive(f"{top} b", 0)) == Err.OK and not client.latest(f"{top} b")


@pytest.mark.parametrize("locked", ["", "/top", "/top/a", "/top/a/leaf"])
def test_a_removal_needs_delete_on_the_parent_and_on_every_node(client, root, locked):
    create_all(client, [root + it for it in ["/top", "/top/a", "/top/a/leaf", "/top/z"]])
    client.do(Op.SET_ACL, root + locked, without(Perm.DELETE), -1)
    assert client.error_of(remove_recursive(f"{root}/top")) == Err.NO_AUTH
    assert client.do(Op.GET_ALL_CHILDREN_NUMBER, root) == (4,)


def test_each_operation_of_a_multi_has_its_own_result_and_sees_the_earlier_ones(client, root):
    top = f"{root}/top"
    create_all(client, [top, f"{top}/old"])
    operations = [
        create_if_absent(top),
        create_if_absent(f"{top}/new"),
        remove_recursive(top, 3),
        delete(f"{root}/other"),
        check_not_exists(top),
        remove_recursive(top),
        request(Op.CREATE2, top, b"again", OPEN_ACL, Mode.PERSISTENT),
        try_remove(f"{top}/old"),
        check_stat(top, num_children=0),
        set_data(top, b"x"),
    ]
    failed = in_multi(client, *operations)
    assert [it.err for it in failed] == [0, 0, 0, Err.NO_NODE] + [Err.RUNTIME_INCONSISTENCY] * 6
    assert client.do(Op.GET_CHILDREN, top, False) == (["old"],)
    client.run(create(f"{root}/other"))
    results = in_multi(client, *operations)
    assert [it.op for it in results] == [it.op for it in operations]
    assert [results[it].fields[0] for it in (0, 1, 6)] == [top, f"{top}/new", top]
    assert results[-1].fields == (client.latest(top),)


def test_work_that_fits_no_transaction_is_refused_and_the_session_goes_on(client, root):
    directories = [f"{root}/{it}" for it in range(2)]
    leaves = [f"{parent}/{it:0500}" for parent in directories for it in range(2500)]
    create_all(client, directories + leaves)
    assert client.error_of(remove_recursive(root)) == Err.NOT_EMPTY
    too_long = client.ask(Op.MULTI, remove_recursive(directories[0]), set_data(root, bytes(10**6)))
    assert too_long.err == Err.BAD_ARGUMENTS
    assert client.do(Op.GET_ALL_CHILDREN_NUMBER, root) == (5002,)
    client.run(*map(remove_recursive, directories))
    assert client.latest(root).num_children == 0


def test_quotas_the_audit_log_and_the_history_see_the_writes(servers):
    server = servers.start(Ironkeeper, {"audit.enable": "true", "enforceQuota": "true"})
    quota, limits = "/zookeeper/quota/q", b"count=-1,bytes=-1=;countHardLimit=3"
    with keeper_client(server) as client:
        client.run(create("/q"), create(quota), create(f"{quota}/zookeeper_limits", limits))
        client.run(create(f"{quota}/zookeeper_stats"))
        client.run(create_if_absent("/q/a", b"a"), create_if_absent("/q/a/b", b"b"))
        assert client.error_of(create_if_absent("/q/c")) == Err.QUOTA_EXCEEDED
        before, expected = last_zxid(client), contents(server, "/q")
        in_multi(client, create_if_absent("/q/a"), remove_recursive("/q/a"), try_remove("/q/a"))
        assert client.do(Op.GET_DATA, f"{quota}/zookeeper_stats", False)[0] == b"count=1,bytes=0"
        client.run(create("/last"), try_remove("/last"), create("/end"))
    assert summaries(entries_through(server.log, "/end"))[4:-1] == [
        "create /q/a persistent success",
        "create /q/a/b persistent success",
        "create /q/c persistent failure",
        "removeRecursive /q/a success",
        "create /last persistent success",
        "delete /last success",
    ]
    assert [it["operation"] for it in changes(server, "/q/a/b")] == ["create", "delete"]
    answer(server, "restore", "--path", "/q", "--at", before)
    assert contents(server, "/q") == expected
