"""A server from outside the membership, which finds out how far a peer port lets it come."""

import socket
import ssl

from puresasl.client import SASLClient

from harness import Ensemble, free_port
from harness.waiting import TIMEOUT_SECONDS
from input.test_peer_ports import LEADER_INFO, STRANGER, hello, learner_info, notification
from security.session import digest_md5
from security.setups import PEER_NAME, PEER_PASSWORD
from wire.connection import Address, ClosedError, Connection
from wire.jute import BUFFER, INT, LONG, Reader, record

MAGIC = 0x5F2435013501EDCC
IN_PROGRESS, SUCCESS, ERROR = 0, 1, -1
LOOKING = 0
PORTS = ["quorum", "election"]


def auth_packet(token: bytes | None, status: int = IN_PROGRESS) -> bytes:
    return record(LONG, INT, BUFFER).encode((MAGIC, status, token))


def receive_auth_packet(link: Connection) -> tuple[int, bytes]:
    magic, status, length = record(LONG, INT, INT).decode(Reader(link.read(16)))
    assert magic == MAGIC
    return status, link.read(max(length, 0))


def peer_digest_md5(password: str = PEER_PASSWORD) -> SASLClient:
    return digest_md5(PEER_NAME, password, "zk-quorum-sasl-md5", "zookeeper-quorum")


def opening(port: str, sid: int = STRANGER) -> bytes:
    """What comes before the SASL exchange."""
    return hello(sid, free_port()) if port == "election" else b""


def endpoint_of(ensemble: Ensemble, port: str, sid: int = 3) -> Address:
    return ensemble.view[sid].endpoints[PORTS.index(port)]


def is_heard(
    endpoint: Address,
    port: str,
    tls: ssl.SSLContext | None = None,
    sasl: SASLClient | None = None,
    sid: int = STRANGER,
) -> bool:
    """Whether a vote or a learner's first packet gets its answer, however the exchange ended."""
    try:
        with Connection(endpoint, tls) as link:
            link.write(opening(port, sid))
            if sasl:
                _exchange(link, sasl)
            if port == "quorum":
                link.write(learner_info(sid))
                return link.read(4) == INT.encode(LEADER_INFO)
            link.write(notification(LOOKING, sid, 0, 1, 0))
            # A TLS alert is no frame.
            return link.read(4).startswith(b"\0")
    except ClosedError:
        return False


def ports_that_hear(
    ensemble: Ensemble, tls: ssl.SSLContext | None = None, sid: int = 3
) -> list[str]:
    return [port for port in PORTS if is_heard(endpoint_of(ensemble, port, sid), port, tls)]


def dials_into(listener: socket.socket, tls: ssl.SSLContext) -> bool:
    """Whether the next member that dials `listener` goes on to introduce itself."""
    with listener.accept()[0] as link:
        link.settimeout(TIMEOUT_SECONDS)
        try:
            with tls.wrap_socket(link, server_side=True) as secure:
                return bool(secure.recv(1))
        except (ConnectionError, ssl.SSLError):
            return False


def _exchange(link: Connection, sasl: SASLClient) -> None:
    token = sasl.process()
    while True:
        link.write(auth_packet(token or b""))
        status, challenge = receive_auth_packet(link)
        if status != IN_PROGRESS:
            return
        token = sasl.process(challenge)
