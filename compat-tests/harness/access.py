"""How the client libraries reach a server, and who they are to it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, Self

from kazoo.client import KazooClient

from harness.sessions import kazoo_session


@dataclass(frozen=True)
class Access:
    endpoint: tuple[str, int]
    kazoo_options: Mapping[str, Any] = field(default_factory=dict)
    java_properties: Mapping[str, object] = field(default_factory=dict)
    go_environment: Mapping[str, str] = field(default_factory=dict)
    # The scheme and id that a connection has from its start, besides its address.
    identity: tuple[str, str] | None = None

    @property
    def address(self) -> str:
        return "{}:{}".format(*self.endpoint)

    def through(self, port: int) -> Self:
        return replace(self, endpoint=(self.endpoint[0], port))

    def kazoo(
        self, chroot: str = "", timeout_seconds: float = 30
    ) -> AbstractContextManager[KazooClient]:
        return kazoo_session(self.address + chroot, timeout_seconds, **self.kazoo_options)
