"""A session on a bare socket that can speak TLS and SASL."""

import ssl
from itertools import count
from typing import Any, Self

from puresasl.client import SASLClient

from ensemble.client import LONG_SESSION, Client, create
from harness.ports import LOOPBACK
from security.kdc import REALM
from security.setups import PASSWORDS
from wire.codes import Err, Op, Perm
from wire.connection import Address, ClosedError, Connection
from wire.messages import Reply

_numbers = count()


class Session(Client):
    def __init__(self, endpoint: Address, tls: ssl.SSLContext | None = None) -> None:
        Connection.__init__(self, endpoint, tls)
        self.granted = self.handshake(LONG_SESSION)
        self.session_id = self.granted.session_id

    def try_sasl(self, mechanism: SASLClient) -> Reply:
        """The last reply of the exchange."""
        token = mechanism.process()
        while True:
            reply = self.ask(Op.SASL, token or b"")
            if reply.err != Err.OK or mechanism.complete or reply.fields[0] is None:
                return reply
            token = mechanism.process(reply.fields[0])
            if mechanism.complete and not token:
                return reply

    def log_in(self, mechanism: SASLClient) -> Self:
        reply = self.try_sasl(mechanism)
        assert reply.err == Err.OK and mechanism.complete, reply
        return self

    def ids(self, scheme: str) -> list[str]:
        return [name for each, name in self.do(Op.WHO_AM_I)[0] if each == scheme]

    def create_for(self, scheme: str, name: str) -> str:
        """The path of a new node that only that id may use."""
        path = f"/private-{self.session_id:x}-{next(_numbers)}"
        self.run(create(path, acl=[(Perm.ALL, scheme, name)]))
        return path

    def may_read(self, path: str) -> bool:
        error = self.ask(Op.GET_DATA, path, False).err
        assert error in (Err.OK, Err.NO_AUTH), error
        return error == Err.OK


def x509_ids(endpoint: Address, tls: ssl.SSLContext | None) -> list[str] | None:
    """None if the server refuses the connection."""
    try:
        with Session(endpoint, tls) as session:
            return session.ids("x509")
    except ClosedError:
        return None


def presented(endpoint: Address, tls: ssl.SSLContext) -> bytes:
    """The server's certificate."""
    with Connection(endpoint, tls) as connection:
        return connection.socket.getpeercert(binary_form=True)


def digest_md5(
    user: str, password: str | None = None, host: str = "zk-sasl-md5", service: str = "zookeeper"
) -> SASLClient:
    password = PASSWORDS[user] if password is None else password
    return SASLClient(host, service, "DIGEST-MD5", username=user, password=password)


def kerberos(
    principal: str, host: str = LOOPBACK, service: str = "zookeeper", **options: Any
) -> SASLClient:
    return SASLClient(host, service, "GSSAPI", principal=f"{principal}@{REALM}", **options)
