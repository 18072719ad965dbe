"""Sequence numbers and versions at their 32-bit limits, which only a snapshot can bring about."""

import zlib

import pytest

from ensemble.agreement import agreed_tree
from ensemble.client import Client, create
from harness import Ensemble, Ironkeeper
from wire.codes import OPEN_ACL, Err, Mode, Op
from wire.jute import BUFFER, INT, LONG, STRING, record
from wire.messages import request

MOST, LEAST = 2**31 - 1, -(2**31)
NODE = record(STRING, BUFFER, LONG, LONG, LONG, LONG, LONG, INT, INT, INT, LONG, LONG)


def snapshot():
    def node(path, version=0):
        return NODE.encode((path, b"", -1, 0, 0, 0, 0, version, version, version, 0, 0))

    header = b"ZKSN" + record(INT, LONG, INT, INT).encode((2, -1, 0, 0))
    nodes = [node(""), node("/zookeeper"), node("/zookeeper/quota"), node("/old", MOST)]
    body = header + b"".join(nodes) + STRING.encode("/")
    return body + LONG.encode(zlib.adler32(body)) + STRING.encode("/")


@pytest.mark.slice
def test_counters_at_their_limits_work_or_are_refused_and_survive_a_restart(servers):
    ensemble = Ensemble(servers, [Ironkeeper] * 3)
    for member in ensemble.members.values():
        for directory in (member.data_dir, member.data_log_dir):
            (directory / "version-2").mkdir(parents=True)
        (member.data_dir / "version-2/snapshot.1").write_bytes(snapshot())
    ensemble.form()
    numbered = create("/old/", mode=Mode.PERSISTENT_SEQUENTIAL)
    with Client(ensemble[1]) as client, Client(ensemble[2]) as other:
        assert client.run(numbered)[0].fields[0] == f"/old/{MOST}"
        assert client.error_of(numbered) == Err.NODE_EXISTS
        for op, value in [(Op.SET_DATA, b""), (Op.SET_ACL, OPEN_ACL)]:
            client.run(request(op, "/old", value, MOST))
            assert client.error_of(request(op, "/old", value, MOST)) == Err.BAD_VERSION
            other.run(request(op, "/old", value, LEAST))
        other.run(create("/old/named"))
    before = agreed_tree(ensemble)
    assert before["/old"].stat.version == before["/old"].stat.aversion == LEAST + 1

    ensemble.kill(1, 2, 3)
    ensemble.start(1, 2, 3)
    assert agreed_tree(ensemble)["/old"] == before["/old"]
