"""Sessions through kazoo, for tests that need any client at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kazoo.client import KazooClient
from kazoo.retry import KazooRetry

from harness.waiting import TIMEOUT_SECONDS


@contextmanager
def kazoo_session(
    address: str, timeout_seconds: float = 30, **options: Any
) -> Iterator[KazooClient]:
    """A connected client that reconnects promptly. The options are those of `KazooClient`."""
    retry = KazooRetry(max_tries=-1, delay=0.05, backoff=1)
    client = KazooClient(address, timeout=timeout_seconds, connection_retry=retry, **options)
    client.start(TIMEOUT_SECONDS)
    try:
        yield client
    finally:
        client.stop()
        client.close()
