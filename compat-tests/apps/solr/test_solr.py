"""The tests share two nodes and one configuration."""

import shutil
from pathlib import Path

import pytest

from apps.outage import leader_dies
from apps.solr.cloud import HERE, Cloud
from apps.solr.collection import Collection
from harness import wait_until

CONFIGURATION = "numbers"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    name = tmp_path_factory.mktemp("archive") / CONFIGURATION
    return Path(shutil.make_archive(name, "zip", HERE / "configuration")).read_bytes()


@pytest.fixture(scope="module")
def cloud(ensemble, archive, tmp_path_factory):
    with Cloud() as cloud:
        cloud.start(ensemble, [tmp_path_factory.mktemp("solr") for _ in range(2)])
        cloud.nodes[0].ask("admin/configs", archive, action="UPLOAD", name=CONFIGURATION)
        yield cloud


def test_uploading_a_configuration(ensemble, cloud, archive):
    first, second = cloud.nodes
    with leader_dies(ensemble, "/configs/uploaded"):
        first.ask("admin/configs", archive, action="UPLOAD", name="uploaded")
    Collection("configured").create(second, "uploaded")
    for file in (HERE / "configuration").iterdir():
        assert second.fetch("configured/admin/file", file=file.name) == file.read_bytes()


def test_creating_a_replicated_collection(ensemble, cloud):
    collection = Collection("created")
    with leader_dies(ensemble, "/collections/created/state.json"):
        collection.create(cloud.nodes[0], CONFIGURATION)
    collection.index(cloud.nodes[0])
    for node in cloud.nodes:
        collection.check(node)


def test_indexing_and_queries(ensemble, cloud):
    first, second = cloud.nodes
    collection = Collection("indexed")
    collection.create(first, CONFIGURATION)
    # Indexing seldom writes to ZooKeeper, so a new alias sets off the kill.
    with collection.indexing(first), leader_dies(ensemble, "/aliases.json"):
        second.admin("CREATEALIAS", name="alias", collections="indexed")
    for node in cloud.nodes:
        collection.check(node)
    found = second.ask("alias/select", q="*:*")["response"]["numFound"]
    assert found == collection.acknowledged


def test_overseer_failover(ensemble, cloud):
    old = cloud.overseer()
    [survivor] = [node for node in cloud.nodes if node is not old]
    collection = Collection("surviving")
    collection.create(survivor, CONFIGURATION)
    collection.index(survivor)
    with leader_dies(ensemble, "/overseer_elect"):
        old.kill()
        wait_until(lambda: survivor.live_nodes() == {survivor.name}, "the overseer's session ends")
        assert survivor.admin("OVERSEERSTATUS")["leader"] == survivor.name
    Collection("later").create(survivor, CONFIGURATION, copies=1)
    collection.index(survivor)
    collection.check(survivor)

    old.launch()
    cloud.await_nodes()
    collection.await_active(survivor)
    collection.check(old)


def test_zookeeper_status_is_green_unless_a_member_is_down(ensemble, cloud):
    def assert_green():
        for node in cloud.nodes:
            status = node.zookeeper_status()
            assert (status["status"], status.get("errors")) == ("green", None)
            roles = sorted(member["zk_server_state"] for member in status["details"])
            assert roles == ["follower", "follower", "leader"]

    assert_green()
    leader = ensemble.leader()
    ensemble.kill(leader)
    ensemble.leader()
    assert cloud.nodes[0].zookeeper_status()["status"] == "yellow"
    ensemble.start(leader)
    assert_green()
