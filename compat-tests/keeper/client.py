"""A client that speaks as ClickHouse does."""

from ensemble.client import LONG_SESSION, Client, create
from harness import Server, wait_until
from wire import blocks
from wire.codes import ANY_VERSION, OPEN_ACL, Acl, KeeperOp, Mode, Op
from wire.connection import Connection
from wire.handshake import ConnectResponse
from wire.jute import BUFFER, INT, LONG, Reader
from wire.messages import EVENT_XID, Request, Stat, request

FLAGS = "/keeper/feature_flags"
ALL_FLAGS, READ_FLAGS = b"\xff\xf2", b"\xc5\xb2"
ALL, PERSISTENT, EPHEMERAL = range(3)
NO_LIMIT = 2**32 - 1
ANY_STAT = Stat(*[-1] * 11)


def flags_of(server: Server) -> bytes:
    with Client(server) as client:
        return bytes(client.do(Op.GET_DATA, FLAGS, False)[0])


def keeper_client(server: Server, flags: bytes = ALL_FLAGS) -> Client:
    """A client that has been offered these flags."""
    wait_until(lambda: flags_of(server) == flags, f"{server.address} offers {flags.hex()}")
    client = Client(server)
    client.do(Op.GET_DATA, FLAGS, False)
    return client


def create_if_absent(
    path: str, data: bytes = b"", mode: Mode = Mode.PERSISTENT, acl: Acl = OPEN_ACL
) -> Request:
    return request(KeeperOp.CREATE_IF_NOT_EXISTS, path, data, acl, mode)


def try_remove(path: str, version: int = ANY_VERSION) -> Request:
    return request(KeeperOp.TRY_REMOVE, path, version)


def remove_recursive(path: str, limit: int = NO_LIMIT) -> Request:
    return request(KeeperOp.REMOVE_RECURSIVE, path, limit)


def check_not_exists(path: str, version: int = ANY_VERSION) -> Request:
    return request(KeeperOp.CHECK_NOT_EXISTS, path, version)


def check_stat(path: str, version: int = ANY_VERSION, **fields: int) -> Request:
    return request(KeeperOp.CHECK_STAT, path, version, ANY_STAT._replace(**fields))


def create_all(client: Client, paths: list[str]) -> None:
    starts = range(0, len(paths), 1000)
    client.run(*(request(Op.MULTI, *map(create, paths[at : at + 1000])) for at in starts))


def handshake(protocol: bytes) -> bytes:
    """As ClickHouse does, it claims the usual length whatever follows the version."""
    usual = LONG_SESSION._replace(read_only=True).encode()
    return INT.encode(len(usual)) + protocol + usual[4:]


class OptionsClient(Client):
    """With `wide_xids` its xids begin just below 2^32, and it checks their upper halves."""

    def __init__(self, server: Server, wide_xids: bool, compression: bool) -> None:
        Connection.__init__(self, server.endpoint)
        self.wide_xids, self.compression = wide_xids, False
        self.block_bytes = blocks.MAX_CONTENT_BYTES
        self._sent_xid = self._answered_xid = 2**32 - 3
        self._unread = b""
        self.version = 11 if wide_xids else 10 * compression
        self.write(handshake(INT.encode(self.version) + bytes([compression] * wide_xids)))
        self.granted = ConnectResponse.decode(Connection.receive_frame(self))
        self.compression = compression

    def send_frames(self, *payloads: bytes) -> None:
        frames = b"".join(BUFFER.encode(self._widened(each)) for each in payloads)
        self.write(blocks.blocks(frames, self.block_bytes) if self.compression else frames)

    def _widened(self, payload: bytes) -> bytes:
        self._sent_xid += 1
        return LONG.encode(self._sent_xid) + payload[4:] if self.wide_xids else payload

    def receive_frame(self) -> bytes:
        payload = super().receive_frame()
        assert not self._unread, "ClickHouse would not notice a second frame in one block"
        if not self.wide_xids:
            return payload
        if (xid := LONG.decode(Reader(payload))) == EVENT_XID:
            return payload[4:]
        self._answered_xid += 1
        assert xid == self._answered_xid
        return INT.encode(0) + payload[8:]

    def read(self, length: int) -> bytes:
        if not self.compression:
            return super().read(length)
        while len(self._unread) < length:
            self._unread += blocks.read_block(super().read)
        content, self._unread = self._unread[:length], self._unread[length:]
        return content
