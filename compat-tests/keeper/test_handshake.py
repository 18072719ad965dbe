"""64-bit xids, compression, and the options that are refused."""

from random import Random

import pytest

from ensemble.client import create, set_data
from harness import wait_until
from keeper.client import OptionsClient, handshake
from wire import blocks
from wire.codes import Change, Err, Op
from wire.connection import Connection
from wire.jute import BUFFER, INT
from wire.messages import encode_request, request


@pytest.mark.parametrize("wide_xids, compression", [(True, False), (False, True), (True, True)])
def test_requests_replies_and_events_take_the_options(follower, root, wide_xids, compression):
    large = Random(1).randbytes(1_000_000)
    with OptionsClient(follower, wide_xids, compression) as client:
        assert client.granted.protocol_version == client.version
        client.do(Op.AUTH, 0, "digest", b"ann:password")
        client.do(Op.GET_DATA, root, True)
        versions = client.run(*[set_data(root, b"a"), request(Op.EXISTS, root, False)] * 50)
        assert [it.fields[0].version for it in versions] == sorted([*range(1, 51)] * 2)
        assert [(it.change, it.path) for it in client.events] == [(Change.DATA, root)]
        assert client.error_of(create(root)) == Err.NODE_EXISTS
        for client.block_bytes in [blocks.MAX_CONTENT_BYTES, 70_000, 333]:
            read = request(Op.GET_DATA, root, False)
            replies = client.run(*[set_data(root, large), read, set_data(root, bytes(10**6))] * 3)
            assert all(it.fields[0] == large for it in replies[1::3])
        results = client.do(Op.MULTI_READ, *[read] * 3)
        assert [it.fields[0] for it in results] == [bytes(10**6)] * 3
        client.do(Op.CLOSE_SESSION)
        assert client.ends()


@pytest.mark.parametrize(
    "protocol, reason",
    [
        (INT.encode(12) + b"\1\0", "pass_opentelemetry_tracing_context"),
        (INT.encode(7), "unknown protocol version 7"),
    ],
)
def test_another_option_is_refused_with_its_reason(follower, protocol, reason):
    with Connection(follower.endpoint) as connection:
        connection.write(handshake(protocol))
        assert connection.ends()
    wait_until(lambda: reason in follower.log(), "the reason is logged")


PING = BUFFER.encode(encode_request(1, request(Op.PING)))


@pytest.mark.parametrize(
    "bad, reason",
    [
        (blocks.block(PING, blocks.ZSTD), "only LZ4 is served"),
        (blocks.block(PING)[:-1] + b"?", "a compressed block is damaged"),
        (blocks.block(bytes(blocks.MAX_CONTENT_BYTES + 1)), "over 1 MiB"),
    ],
    ids=["zstd", "damaged", "long"],
)
def test_a_bad_block_ends_its_connection_after_the_earlier_replies(follower, bad, reason):
    with OptionsClient(follower, False, True) as client:
        client.write(blocks.block(PING, blocks.UNCOMPRESSED) + bad)
        assert client.reply().err == Err.OK
        assert client.ends()
    wait_until(lambda: reason in follower.log(), "the reason is logged")
