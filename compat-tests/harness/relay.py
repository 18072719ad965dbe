"""A TCP relay whose connections a test can break."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from harness.ports import LOOPBACK
from harness.servers import Server


class Relay:
    """Passes connections on to one server, until `close`."""

    def __init__(self, server: Server) -> None:
        self._target = (server.host, server.port)
        self._listener = socket.create_server((LOOPBACK, 0))
        self._sockets: list[socket.socket] = []
        self._gate = threading.Lock()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        self.address = f"{LOOPBACK}:{self._listener.getsockname()[1]}"

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Drops every connection. New ones wait until the block ends."""
        with self._gate:
            for connection in self._sockets:
                _hang_up(connection)
            yield

    def close(self) -> None:
        _hang_up(self._listener)
        self._acceptor.join()
        for connection in [self._listener, *self._sockets]:
            _hang_up(connection)
            connection.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                self._connect(self._listener.accept()[0])

    def _connect(self, client: socket.socket) -> None:
        with self._gate:
            try:
                server = socket.create_connection(self._target)
            except ConnectionError:
                client.close()
                return
            self._sockets += [client, server]
            for source, sink in [(client, server), (server, client)]:
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_copy, args=(source, sink), daemon=True).start()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    _hang_up(sink)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
