"""What is offered beside Java, and what becomes of a client when the leader changes."""

from ensemble.agreement import agreed_tree
from ensemble.client import Client, create
from ensemble.conftest import PROPERTIES
from harness import Ensemble, Ironkeeper, JavaZooKeeper
from keeper.client import (
    EPHEMERAL,
    READ_FLAGS,
    check_not_exists,
    check_stat,
    create_all,
    create_if_absent,
    keeper_client,
    remove_recursive,
    try_remove,
)
from wire.codes import Err, KeeperOp, Op
from wire.messages import request

TABLE = ["/t", *(f"/t/{it}" for it in range(3000))]


def test_java_applies_the_writes_and_is_never_asked_to_lead_them(servers):
    kinds = [Ironkeeper, JavaZooKeeper, Ironkeeper]
    ensemble = Ensemble(servers, kinds, properties=PROPERTIES).form()
    with keeper_client(ensemble[1], READ_FLAGS) as client, Client(ensemble[2]) as watcher:
        create_all(client, TABLE)
        watcher.latest("/t")
        watcher.do(Op.EXISTS, "/t/7", True)
        checks = check_not_exists("/x"), check_stat("/t"), try_remove("/t")
        client.run(request(Op.MULTI, *checks, remove_recursive("/t"), create_if_absent("/kept")))
        client.run(create_if_absent("/kept"), remove_recursive("/t"))
        failed = client.do(Op.MULTI, create("/a"), create("/a/b"), remove_recursive("/a"), *checks)
        assert Err.NO_NODE in [it.err for it in failed]
        assert not watcher.latest("/t") and [it.path for it in watcher.events] == ["/t/7"]
    assert "/kept" in agreed_tree(ensemble)
    ensemble[2].restart()
    ensemble.kill(3)
    if ensemble.leader() != 2:
        ensemble[1].restart()
    assert ensemble.leader() == 2
    with keeper_client(ensemble[1], READ_FLAGS) as client:
        client.run(request(KeeperOp.FILTERED_LIST, "/", False, EPHEMERAL), check_not_exists("/t"))
        client.send(remove_recursive("/kept"))
        assert client.ends()
    assert "which this leader does not take" in ensemble[1].log()
    assert "/kept" in agreed_tree(ensemble)


def test_a_write_in_flight_outlives_the_leader(servers):
    ensemble = Ensemble(servers, [Ironkeeper] * 3).form().settle()
    with keeper_client(ensemble[1]) as client:
        create_all(client, TABLE)
        ensemble[3].pause()
        client.send(remove_recursive("/t"), create_if_absent("/t", b"new"))
        ensemble.kill(3)
        assert [client.reply().err for _ in range(2)] == [Err.OK] * 2
    with keeper_client(ensemble[2]) as client:
        stat = client.latest("/t")
        assert (stat.num_children, stat.data_length) == (0, 3)
