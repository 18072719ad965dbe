"""What the AdminServer does beyond telling, and the throttles."""

import json
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from differential.values import SUPER_CREDENTIAL
from ensemble.client import Client, create, set_data
from ensemble.conftest import PROPERTIES
from harness import Ironkeeper, wait_until
from operations.web import ADMIN, command, fetch, with_admin
from wire.codes import Op
from wire.connection import ClosedError

pytestmark = pytest.mark.ours_only
SUPER = {"Authorization": f"digest {SUPER_CREDENTIAL.decode()}"}
THROTTLED_OP = -127


def test_a_restore_needs_authority_and_a_whole_snapshot(servers):
    settings = {"admin.rateLimiterIntervalInMS": 0}
    server = with_admin(servers.create(Ironkeeper, settings, PROPERTIES)).start()
    port, client = server.settings[ADMIN], Client(server)
    client.run(create("/kept"))
    backup = fetch(port, "/commands/snapshot", SUPER)[1]
    client.run(create("/later"))
    wait_until(lambda: "took a snapshot" in server.log(), "the backup is over")

    assert fetch(port, "/commands/restore", {}, b"")[0] == 401
    assert fetch(port, "/commands/restore", {"Authorization": "digest any:one"}, b"")[0] == 403
    assert fetch(port, "/commands/restore", SUPER, backup[:-9])[0] == 500
    assert client.latest("/later")

    status, answer = fetch(port, "/commands/restore", SUPER, backup)
    assert (status, json.loads(answer)["last_zxid"]) == (200, int(server.srvr()["Zxid"], 16))
    assert client.ends()
    for _ in range(2):
        with Client(server) as client:
            assert client.latest("/kept") and not client.latest("/later")
        server.restart()
    assert not list(server.data_dir.glob("*.snapshot"))


def test_secrets_are_masked(servers):
    settings = {"DigestAuthenticationProvider.superDigest": "super:hunter2", "vault": "hunter2"}
    environment = {"JVMFLAGS": "-Dmy.token=hunter2 -javaagent:a.jar:hunter2"}
    server = with_admin(servers.create(Ironkeeper, settings, environment=environment)).start()
    shown = [command(server, name) for name in ("sysp", "icfg", "envi", "conf")]
    assert "hunter2" not in repr(shown)
    assert (
        shown[0]["zookeeper.tickTime"] == "2000"
        and "vault=***\n" in shown[1]["initial_configuration"]
    )


def test_the_trace_mask_may_come_after_its_word(servers):
    server = with_admin(servers.create(Ironkeeper)).start()
    with socket.create_connection(server.endpoint) as connection:
        connection.sendall(b"stmk")
        assert server.four_letter_word("gtmk") == "306"
        connection.sendall(struct.pack(">q", 7))
        assert connection.recv(9) == b"7"
    assert command(server, "gtmk")["tracemask"] == 7
    assert command(server, "stmk?traceMask=9")["tracemask"] == 9


def test_a_watched_path_cannot_forge_a_line(servers):
    server = servers.start(Ironkeeper)
    with Client(server) as client:
        client.ask(Op.EXISTS, "/a\n\t0x1", True)
        assert server.four_letter_word("wchp").count("\n") == 3


def test_listing_many_watches_holds_up_no_write_and_no_probe(servers):
    server = servers.start(Ironkeeper)
    with Client(server) as client, ThreadPoolExecutor(8) as pool:
        for part in range(4):
            client.do(Op.SET_WATCHES, 0, [], [f"/{part}-{n}" for n in range(25_000)], [])
        listings = [pool.submit(server.four_letter_word, "wchp") for _ in range(8)]
        wait_until(lambda: int(server.srvr()["Connections"]) > 5, "the listings have queued")
        client.run(set_data("/", b""))
        assert server.mntr() and not all(listing.done() for listing in listings)
        assert {listing.result().count("\t") for listing in listings} == {100_000}


def test_handshakes_beyond_the_tokens_are_refused(servers):
    settings = {"connection_throttle_tokens": 2, "connection_throttle_fill_time": 600_000}
    server = servers.start(Ironkeeper, settings)
    with Client(server), Client(server), pytest.raises(ClosedError):
        Client(server)
    assert server.mntr()["zk_connection_rejected"] == "1"


def test_writes_wait_for_the_throttle_and_then_are_refused(servers):
    slow = {"flushDelay": 300, "maxWriteQueuePollTime": 300, "request_throttle_max_requests": 1}
    server = servers.start(Ironkeeper, slow | {"throttled_op_wait_time": 450})
    with Client(server) as client:
        client.send(*[set_data("/", b"")] * 4)
        errors = [client.reply().err for _ in range(4)]
        assert errors[0] == 0 and errors[2:] == [THROTTLED_OP] * 2
        assert client.latest("/").version == errors.count(0)


def test_a_sync_takes_at_most_a_batch(servers):
    server = servers.start(Ironkeeper, {"maxBatchSize": 2})
    with Client(server) as client:
        client.run(*[set_data("/", b"")] * 40)
    assert int(server.mntr()["zk_cnt_fsynctime"]) > 20


def test_one_large_request_too_many_closes_its_connection(servers):
    server = servers.start(Ironkeeper, {"largeRequestThreshold": 100, "largeRequestMaxBytes": 1000})
    with Client(server) as client:
        for _ in range(3):
            client.run(set_data("/", bytes(300)))
        with pytest.raises(ClosedError):
            client.run(set_data("/", bytes(1000)))
