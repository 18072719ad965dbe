"""One of the two servers, as its clients see it."""

from differential.normalizer import Normalizer, Observation
from wire.codes import Op
from wire.connection import Address, ClosedError, Connection
from wire.handshake import ConnectRequest, ConnectResponse
from wire.messages import Request


class Side:
    """Holds a connection and a session for each numbered client, and gives normalized answers."""

    def __init__(self, address: Address, logs_resumptions: bool = False) -> None:
        self._logs_resumptions = logs_resumptions
        self._address = address
        self._connections: dict[int, Connection] = {}
        self._sessions: dict[int, ConnectResponse] = {}
        with Connection(address) as probe:
            probe.handshake(ConnectRequest())
            self.origin = probe.ask(Op.CLOSE_SESSION).zxid
        self._normalizer = Normalizer(self.origin)

    def connect(self, client: int, hello: ConnectRequest) -> ConnectResponse:
        self.disconnect(client)
        connection = self._connections[client] = Connection(self._address)
        granted = connection.handshake(hello)
        if granted.session_id:
            self._sessions[client] = granted
            if hello.session_id and self._logs_resumptions:
                self._normalizer.skip(connection.ask(Op.PING).zxid)
                connection.last_xid = 0
        return self._normalizer.granted(granted)

    def resume(self, client: int, *, password: bytes | None) -> ConnectResponse:
        hello = self._sessions[client].resume()
        return self.connect(client, hello._replace(password=password or hello.password))

    def disconnect(self, client: int) -> None:
        if connection := self._connections.pop(client, None):
            connection.close()

    def close(self) -> None:
        for client in list(self._connections):
            self.disconnect(client)

    def send(self, client: int, requests: list[Request]) -> None:
        self._connections[client].send(*map(self._normalizer.localize, requests))

    def receive(self, client: int, request: Request) -> Observation:
        connection = self._connections[client]
        try:
            reply = connection.reply()
        except (ClosedError, TimeoutError, ValueError) as error:
            raise AssertionError(f"no readable answer from {self._address}: {error!r}") from error
        events, connection.events = connection.events, []
        return self._normalizer.answer(request.op, events, reply)

    def ends(self, client: int) -> bool:
        return self._connections[client].ends()
