"""A TCP relay whose connections a test can break or slow down."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

CHUNK_BYTES = 65536


class Relay:
    """Passes connections on to `target`, from another port of its host, until `close`.

    With `source` they reach the target from that address, as they do through NAT.
    """

    def __init__(
        self,
        target: tuple[str, int],
        bytes_per_second: int | None = None,
        *,
        source: str | None = None,
    ) -> None:
        self._target = target
        self._source = (source, 0) if source else None
        self._bytes_per_second = bytes_per_second
        self._listener = socket.create_server((target[0], 0))
        self._sockets: list[socket.socket] = []
        self._gate = threading.Lock()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        self.port: int = self._listener.getsockname()[1]
        self.address = f"{target[0]}:{self.port}"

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
                server = socket.create_connection(self._target, source_address=self._source)
            except ConnectionError:
                client.close()
                return
            self._sockets += [client, server]
            for source, sink in [(client, server), (server, client)]:
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # Or else the kernel would take in megabytes that a slow link keeps at the sender.
                source.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2 * CHUNK_BYTES)
                threading.Thread(target=self._copy, args=(source, sink), daemon=True).start()

    def chunks_from(self, source: socket.socket) -> Iterator[bytes]:
        """What one end of one connection sends."""
        while data := source.recv(CHUNK_BYTES):
            yield data

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            for data in self.chunks_from(source):
                sink.sendall(data)
                if self._bytes_per_second:
                    time.sleep(len(data) / self._bytes_per_second)
        _hang_up(sink)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
