"""Which session passwords a server issues and takes."""

from contextlib import suppress

from kazoo.client import KazooClient

from ensemble.client import LONG_SESSION, Client
from harness import Server, wait_until
from wire.codes import Op
from wire.connection import ClosedError
from wire.handshake import EXPIRED, ConnectResponse, password_of


def issues_keyed(server: Server) -> bool | None:
    """None if the server hangs up, as it does when its passwords change."""
    with suppress(ClosedError), Client(server) as client:
        client.do(Op.CLOSE_SESSION)
        return client.granted.password != password_of(client.session_id)
    return None


def await_keyed(*members: Server) -> None:
    wait_until(lambda: all(map(issues_keyed, members)), "keyed passwords are issued")


def holds_keyed(client: KazooClient) -> bool | None:
    """None while it is not connected."""
    session = client.client_id
    return session and session[1] != password_of(session[0])


def resumes(server: Server, granted: ConnectResponse, password: bytes | None) -> bool:
    with Client(server, granted.resume()._replace(password=password)) as client:
        assert client.granted == EXPIRED or client.session_id == granted.session_id
        return client.granted != EXPIRED


def can_be_taken_over(server: Server, path: str) -> bool:
    """Tries the password that follows from the owner of an ephemeral node."""
    with Client(server) as reader:
        owner = reader.latest(path).ephemeral_owner
        reader.do(Op.CLOSE_SESSION)
    guess = LONG_SESSION._replace(session_id=owner, password=password_of(owner))
    with Client(server, guess) as thief:
        return thief.granted != EXPIRED
