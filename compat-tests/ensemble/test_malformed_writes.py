"""Our follower answers malformed writes by itself, in their place in the pipeline."""

import pytest

from ensemble.agreement import assert_replicates
from ensemble.client import Client, create, set_data
from harness import Ironkeeper, JavaZooKeeper
from wire.codes import ANY_VERSION, OPEN_ACL, Err, Mode, Op
from wire.messages import request

REFUSED = [
    (create("/a")._replace(bytes_cut=3), Err.MARSHALLING),
    (request(Op.MULTI, create("/a"))._replace(bytes_cut=12), Err.MARSHALLING),
    (request(Op.MULTI, create("/a"), request(Op.GET_DATA, "/", False)), Err.MARSHALLING),
    (request(Op.MULTI, request(Op.SET_ACL, "/", OPEN_ACL, ANY_VERSION)), Err.MARSHALLING),
    (request(Op.MULTI, create("/a"), create("/b", acl=None)), Err.MARSHALLING),
    (request(Op.CREATE_TTL, "/a", b"", OPEN_ACL, Mode.PERSISTENT, -1), Err.BAD_ARGUMENTS),
]


@pytest.mark.ours_only
def test_they_use_no_zxid_under_a_java_leader(plan):
    ensemble = plan([Ironkeeper, JavaZooKeeper, JavaZooKeeper]).form()
    with Client(ensemble[1]) as client:
        for malformed, error in REFUSED:
            client.send(set_data("/", b"before"), malformed, set_data("/", b"after"))
            before, refusal, after = (client.reply() for _ in range(3))
            assert [before.err, refusal.err, after.err] == [Err.OK, error, Err.OK], malformed
            assert after.zxid == before.zxid + 1, malformed
        assert client.latest("/a") is None
    assert ensemble.leader() == 3
    assert_replicates(ensemble)
