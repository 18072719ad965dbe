"""The faults that nobody plans: those of processes and of links. And a reconfig among them."""

import time
from collections.abc import Iterator
from contextlib import suppress

from faults.context import FaultContext
from wire.connection import ClosedError

TWO_LEADERS_SECONDS = 0.6


def kill(context: FaultContext) -> Iterator[str]:
    context.cluster.kill(sid := context.victim())
    yield str(sid)
    context.cluster.launch(sid)


def kill_all(context: FaultContext) -> Iterator[str]:
    running = {sid: each for sid, each in context.cluster.members.items() if each.running}
    for server in running.values():
        server.process.kill()
    context.cluster.kill(*running)
    yield str(list(running))
    context.cluster.launch(*running)


def wipe(context: FaultContext) -> Iterator[str]:
    context.cluster.kill(sid := context.victim())
    context.cluster[sid].wipe()
    yield str(sid)
    context.cluster.launch(sid)


def pause(context: FaultContext) -> Iterator[str]:
    server = context.cluster[sid := context.victim()]
    server.pause()
    yield str(sid)
    if server.paused:
        server.resume()


def isolate_leader(context: FaultContext) -> Iterator[str]:
    with context.sever([context.leader], context.others(context.leader)):
        yield str(context.leader)


def depose_leader(context: FaultContext) -> Iterator[str]:
    """The others see their links reset and elect at once, while the leader only hears silence."""
    reset = f"ip daddr {context.addresses([context.leader])} ip protocol tcp reject with tcp reset"
    with context.rule(context.others(context.leader), "output", reset):
        # No other fault may cut short the time with two leaders.
        time.sleep(TWO_LEADERS_SECONDS)
        yield str(context.leader)


def one_way(context: FaultContext) -> Iterator[str]:
    others = context.others(sid := context.victim())
    sides = [[sid], others[: context.random.randint(1, len(others))]]
    listeners, speakers = context.random.sample(sides, 2)
    with context.deafen(listeners, speakers):
        yield f"{listeners} cannot hear {speakers}"


def bridge(context: FaultContext) -> Iterator[str]:
    others = context.others(context.random.choice(list(context.cluster.members)))
    left, right = others[::2], others[1::2]
    with context.sever(left, right):
        yield f"between {left} and {right}"


def packet_loss(context: FaultContext) -> Iterator[str]:
    sids = context.random.choice([[context.victim()], list(context.cluster.members)])
    percent = context.random.choice([5, 20, 50])
    with context.rule(sids, "input", f"numgen random mod 100 < {percent} drop"):
        yield f"{percent}% at {sids}"


def delay(context: FaultContext) -> Iterator[str]:
    others = context.others(sid := context.victim())
    far = others[: context.random.randint(1, len(others))]
    milliseconds = context.random.choice([20, 100, 400])
    with context.slow_down([sid], far, milliseconds / 1000):
        yield f"{milliseconds} ms between {sid} and {far}"


def reconfig(context: FaultContext) -> Iterator[str]:
    """Takes or returns a member's vote. Lost proposals or ACKs keep that in flight."""
    cluster, sid = context.cluster, context.victim()
    if promotes := context.random.random() < 0.5:
        cluster.reconfigure(observer=sid)
        context.leader = cluster.recover()
    # The version keeps a request that was held up from undoing a later one.
    client, version = cluster.administrator(context.leader)
    followers = context.others(context.leader)
    sides = [[context.leader], followers[context.random.randint(0, len(followers) // 2) :]]
    listeners, speakers = context.random.sample(sides, 2)
    with client, context.deafen(listeners, speakers):
        with suppress(ClosedError):
            client.send(cluster.reconfig(None if promotes else sid, version))
        role = "voter" if promotes else "observer"
        yield f"{sid} to {role}, while {listeners} cannot hear {speakers}"
