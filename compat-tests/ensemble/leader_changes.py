"""The ways in which server 3 can cease to lead, and what shows whether a leader has changed."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

from ensemble.client import Client, set_data
from harness import Ensemble, Server
from harness.maintenance import move_leader
from harness.relay import Relay

WAYS = ["kill", "stop", "pause", "move"]


@contextmanager
def leader_replaced(ensemble: Ensemble, way: str) -> Iterator[None]:
    """Makes 3 the leader and deposes it. The block runs under its successor, and then 3 is back."""
    assert move_leader(ensemble[1], "--to", 3) == "Server 3 leads.\n"
    match way:
        case "kill":
            ensemble.kill(3)
        case "stop":
            assert ensemble[3].stop() == 0
        case "pause":
            ensemble[3].pause()
        case "move":
            move_leader(ensemble[3])
    successor = ensemble.leader()
    assert successor != 3
    yield
    if ensemble[3].paused:
        ensemble[3].resume()
    elif not ensemble[3].running:
        ensemble.launch(3)
    assert ensemble.leader() == successor


def epoch_of_a_write(client: Client) -> int:
    [reply] = client.run(set_data("/", b""))
    return reply.zxid >> 32


def epoch_of(server: Server) -> int:
    with Client(server) as client:
        return epoch_of_a_write(client)


@contextmanager
def nothing_changes(ensemble: Ensemble, *sids: int) -> Iterator[None]:
    """There is no election, and these members, or else all, keep their clients and take more."""
    members = [ensemble[sid] for sid in sids or ensemble.up()]
    with ExitStack() as stack:
        clients = [stack.enter_context(Client(member)) for member in members]
        epoch = epoch_of_a_write(clients[0])
        yield
        assert {*map(epoch_of_a_write, clients), *map(epoch_of, members)} == {epoch}


@contextmanager
def relayed_link(ensemble: Ensemble) -> Iterator[Relay]:
    """Forms the ensemble, with a relay between follower 1 and the quorum port of leader 3."""
    listed = ensemble.view[3]
    with closing(Relay((listed.host, listed.quorum_port))) as link:
        detour = replace(listed, quorum_port=link.port)
        ensemble[1].settings["server.3"] = f"{detour.address};{ensemble[3].address}"
        ensemble.form().settle()
        yield link
