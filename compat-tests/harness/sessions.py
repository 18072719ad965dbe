"""Sessions through kazoo, for tests that need any client at all."""

from collections.abc import Iterator
from contextlib import contextmanager

from kazoo.client import KazooClient
from kazoo.retry import KazooRetry

from harness.waiting import PATIENCE_SECONDS


@contextmanager
def kazoo_session(address: str, timeout_seconds: float = 30) -> Iterator[KazooClient]:
    """A connected client that reconnects promptly."""
    retry = KazooRetry(max_tries=-1, delay=0.05, backoff=1)
    client = KazooClient(address, timeout=timeout_seconds, connection_retry=retry)
    client.start(PATIENCE_SECONDS)
    try:
        yield client
    finally:
        client.stop()
        client.close()
