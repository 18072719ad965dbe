"""The heavy work. A scenario sets up for a size, and returns the load that is then measured."""

import random
import time
import zlib
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from ipaddress import IPv4Address

from benchmark.bystander.clients import Clients
from benchmark.bystander.load import Pipeline, data_event, drain, encoded, multi_of
from benchmark.generator import PIPELINED, Generator
from ensemble.client import Client, create, delete, set_data
from harness.ports import LOOPBACK
from harness.servers import Settings
from wire.codes import ANY_VERSION, Acl, Mode, Op, Perm
from wire.messages import Request, request

Load = Callable[[], None]
Scenario = Callable[[Clients, int], Load]

MEGABYTE = 1_000_000
MULTI_SIZE = 1000
PERSISTENT, RECURSIVE = 0, 1
POLL_SECONDS = 0.1
# The slow follower's turns.
RUNNING_SECONDS, PAUSED_SECONDS = 0.01, 0.19


def try_to_fill(client: Client, operation: Request, nodes: int) -> Counter[int]:
    """Creates numbered nodes, and returns the refusals."""
    multis = [
        multi_of(operation, range(start, min(start + MULTI_SIZE, nodes)))
        for start in range(0, nodes, MULTI_SIZE)
    ]
    return Pipeline(multis).run([client])


def fill(client: Client, operation: Request, nodes: int) -> None:
    refusals = try_to_fill(client, operation, nodes)
    assert not refusals, f"the set-up was refused with {refusals}"


def sending(clients: Clients, requests: list[bytes], connections: int = 1) -> Load:
    """The load in which each of some new connections pipelines the requests."""
    pipeline, senders = Pipeline(requests), [clients.causer() for _ in range(connections)]
    return lambda: clients.refusals.update(pipeline.run(senders))


def quota_stats(clients: Clients, nodes: int) -> Load:
    """Each create of a quota's stats node has the server count the subtree."""
    client, quota = clients.causer(), "/zookeeper/quota/big"
    client.run(create("/big"))
    fill(client, create("/big/#######"), nodes)
    client.run(create(quota), create(f"{quota}/zookeeper_limits", b"count=-1,bytes=-1"))
    stats = f"{quota}/zookeeper_stats"
    return sending(clients, [encoded(request(Op.MULTI, *[create(stats), delete(stats)] * 20))])


def long_acl(op: Op, operation: Request, clients: Clients, entries: int) -> Load:
    """Only the last entry matches. The request names the node once for every three entries."""
    others = [str(IPv4Address("127.1.0.0") + number) for number in range(entries - 1)]
    acl: Acl = [(Perm.ALL, "ip", address) for address in [*others, LOOPBACK]]
    clients.refusals += Pipeline([encoded(create("/a", acl=acl))]).run([clients.causer()])
    return sending(clients, [encoded(request(op, *[operation] * (entries // 3)))])


def refused_reads(clients: Clients, requests: int) -> Load:
    """Each reply would pass `multiRead.maxResponseBytes`."""
    clients.causer().run(create("/large", bytes(MEGABYTE)))
    reads = request(Op.MULTI_READ, *[request(Op.GET_DATA, "/large", False)] * 70)
    return sending(clients, [encoded(reads)] * requests)


def large_reads(clients: Clients, requests: int) -> Load:
    clients.causer().run(create("/large", bytes(MEGABYTE)))
    return sending(clients, [encoded(request(Op.GET_DATA, "/large", False))] * requests)


def ephemerals(clients: Clients, nodes: int) -> Load:
    owner = clients.causer()
    owner.run(create("/owned"))
    clients.refusals += try_to_fill(owner, create("/owned/#######", mode=Mode.EPHEMERAL), nodes)
    checkers = [clients.causer(member) for member in clients.members]
    for checker in checkers:
        checker.latest("/owned")

    def is_emptied(checker: Client) -> bool:
        stat = checker.latest("/owned")
        return stat is not None and stat.num_children == 0

    def load() -> None:
        owner.do(Op.CLOSE_SESSION)
        assert all(map(is_emptied, checkers)), "ephemerals outlive their session"

    return load


def listings(clients: Clients, children: int) -> Load:
    [adder] = clients.others(1)
    adder.run(create("/wide"))
    fill(adder, create("/wide/child-#######"), children)
    listers = [clients.causer() for _ in range(8)]
    listing = Pipeline([encoded(request(Op.GET_CHILDREN, "/wide", False))])

    def load() -> None:
        with ThreadPoolExecutor(1) as pool:
            loops = pool.submit(listing.run, listers, rounds=5)
            while not wait([loops], timeout=0.005).done:
                adder.run(create("/wide/added-", mode=Mode.PERSISTENT_SEQUENTIAL))
            clients.refusals += loops.result()

    return load


def fan_out(clients: Clients, watchers: int) -> Load:
    """A last write follows the multi, so that an event too many, or out of order, shows."""
    changer, changes = clients.causer(), 2000
    changer.run(create("/watched"), create("/watched/node"), create("/watched/last"))
    readers = clients.others(watchers)
    for reader in readers:
        reader.send(request(Op.ADD_WATCH, "/watched", RECURSIVE))
    assert not any(reader.reply().err for reader in readers), "a watch was refused"
    multi = request(Op.MULTI, *[set_data("/watched/node", b"")] * changes)

    def events(multi_zxid: int, last_zxid: int) -> bytes:
        repeated = data_event("/watched/node", multi_zxid) * changes
        return repeated + data_event("/watched/last", last_zxid)

    def load() -> None:
        changer.send(multi, set_data("/watched/last", b""))
        checksums = drain(readers, len(events(0, 0)))
        first, last = changer.reply().fields[0].fields[0], changer.reply().fields[0]
        expected = zlib.crc32(events(first.mzxid, last.mzxid))
        assert checksums <= {expected}, "a watcher got other events"

    return load


def watched_nodes(clients: Clients, watchers: int) -> Load:
    """No two events in a multi are for the same watch, so each is matched with every watcher."""
    changer, rounds, path = clients.causer(), 50, "/watched/####"
    changer.run(create("/watched"))
    fill(changer, create(path), MULTI_SIZE)
    paths = [f"/watched/{number:04}" for number in range(MULTI_SIZE)]
    readers = [clients.causer() for _ in range(watchers)]
    watches = [encoded(request(Op.ADD_WATCH, each, PERSISTENT)) for each in paths]
    assert not any(map(Pipeline(watches).run, ([each] for each in readers))), "a watch was refused"
    changes = Pipeline([multi_of(set_data(path, b""), range(MULTI_SIZE))] * rounds)

    def load() -> None:
        with ThreadPoolExecutor(1) as pool:
            changing = pool.submit(changes.run, [changer])
            drain(readers, len(data_event(path, 0)) * MULTI_SIZE * rounds)
            clients.refusals += changing.result()

    return load


def unread_events(clients: Clients, changes: int) -> Load:
    [changer], path = clients.others(1), "/watched/" + "x" * 100_000
    changer.run(create("/watched"), create(path))
    for _ in range(20):
        clients.causer().do(Op.ADD_WATCH, "/watched", RECURSIVE)
    pipeline = Pipeline([encoded(set_data(path, b""))] * changes)
    return lambda: clients.refusals.update(pipeline.run([changer]))


def slow_follower(clients: Clients, writes: int) -> Load:
    """The values are random, so that compression does not hide what the leader keeps."""
    follower, writer = clients.members_with_bystanders.pop(1), clients.causer(clients.members[-1])
    paths, values = [f"/large-{number}" for number in range(20)], random.Random(0)
    writer.run(*map(create, paths))
    pipeline = Pipeline([encoded(set_data(path, values.randbytes(MEGABYTE))) for path in paths])

    def load() -> None:
        with ThreadPoolExecutor(1) as pool:
            writing = pool.submit(pipeline.run, [writer], rounds=writes // len(paths))
            while not wait([writing], RUNNING_SECONDS).done:
                follower.pause()
                wait([writing], PAUSED_SECONDS)
                follower.resume()
            clients.refusals += writing.result()

    return load


def saturating_writes(clients: Clients, writes: int) -> Load:
    server, checker, nodes = clients.members[0], clients.causer(), 1000

    def load() -> None:
        last = checker.ask(Op.PING).zxid + nodes + writes
        flags = {"workload": "write", "nodes": nodes, "duration": 3600, "timeout": 3600}
        with Generator([server.address], **PIPELINED, **flags) as writers:
            while checker.ask(Op.PING).zxid < last:
                writers.require_running()
                time.sleep(POLL_SECONDS)

    return load


def long_multi(clients: Clients) -> bytes:
    """As many setData as fit in a megabyte."""
    client = clients.causer()
    client.run(create("/m"))
    fill(client, create("/m/###"), MULTI_SIZE)
    operation = set_data("/m/###", b"")
    each = len(multi_of(operation, [0])) - len(multi_of(operation, []))
    return multi_of(operation, (number % MULTI_SIZE for number in range(MEGABYTE // each)))


def concurrent_multis(clients: Clients, connections: int) -> Load:
    return sending(clients, [long_multi(clients)] * 2, connections)


def pipelined_multis(clients: Clients, multis: int) -> Load:
    return sending(clients, [long_multi(clients)] * multis)


def restored_watches(clients: Clients, paths: int) -> Load:
    """100,000 of these short paths fit in one request."""
    client = clients.causer()
    fill(client, create("/#####"), paths)
    watched = [f"/{number:05}" for number in range(paths)]
    restore = request(Op.SET_WATCHES, client.ask(Op.PING).zxid, watched, [], [])
    return sending(clients, [encoded(restore)])


def uncached_writes(clients: Clients, nodes: int) -> Load:
    """Multis that change a quarter of a tree that is far larger than the cache."""
    client, value = clients.causer(), bytes(100)
    client.run(create("/cold"))
    fill(client, create("/cold/#######", value), nodes)
    chosen = random.Random(0).sample(range(nodes), nodes // 4)
    multis = [
        multi_of(set_data("/cold/#######", value), chosen[start : start + 5000])
        for start in range(0, len(chosen), 5000)
    ]
    return sending(clients, multis)


@dataclass(frozen=True)
class Case:
    name: str
    # With `{}` for the size.
    title: str
    scenario: Scenario
    size: int
    servers: tuple[int, ...] = (1,)
    settings: Settings = field(default_factory=dict)
    # After this long, the benchmark reports the load as unfinished.
    patience_seconds: float = 20
    # Ironkeeper's budget with its default settings, where the case is about one.
    most_resident_mib: int | None = None
    most_disk_mib: int | None = None


# The defaults of `ironkeeper.cacheSizeMb` and `ironkeeper.clientBufferMb`, what may pass the
# latter, and the process itself.
CACHE_MIB, BUFFERS_MIB, OVERDRAFT_MIB, PROCESS_MIB = 256, 128, 64, 64

CASES = [
    Case(
        "quota-stats",
        "A multi creates and deletes the stats node of {:,} nodes, 20 times",
        quota_stats,
        500_000,
        servers=(1, 3),
    ),
    Case(
        "acl-reads",
        "A multiRead keeps naming a node with {:,} ACL entries",
        partial(long_acl, Op.MULTI_READ, request(Op.GET_DATA, "/a", False)),
        9000,
    ),
    Case(
        "acl-checks",
        "A multi keeps checking a node with {:,} ACL entries",
        partial(long_acl, Op.MULTI, request(Op.CHECK, "/a", ANY_VERSION)),
        9000,
    ),
    Case("refused-reads", "{:,} pipelined multiReads of 70 MB", refused_reads, 300),
    Case("large-reads", "{:,} pipelined getData of 1 MB", large_reads, 2000),
    Case("ephemerals", "A session ends with {:,} ephemerals", ephemerals, 100_000, (3,)),
    Case("more-ephemerals", "A session ends with {:,} ephemerals", ephemerals, 300_000, (3,)),
    Case(
        "listings",
        "8 connections list {:,} children, while more are added",
        listings,
        2_000_000,
        most_resident_mib=CACHE_MIB + 2 * BUFFERS_MIB + OVERDRAFT_MIB + PROCESS_MIB,
    ),
    Case("fan-out", "A multi of 2,000 setData under {:,} recursive watchers", fan_out, 5000),
    Case(
        "watched-nodes", "50 multis change 1,000 nodes with {:,} watchers each", watched_nodes, 300
    ),
    Case(
        "unread-events",
        "20 watchers never read {:,} events of 100 KB",
        unread_events,
        300,
        most_resident_mib=BUFFERS_MIB + OVERDRAFT_MIB + PROCESS_MIB,
    ),
    Case(
        "slow-follower",
        "{:,} writes of 1 MB, while a follower runs a twentieth of the time",
        slow_follower,
        4000,
        servers=(3,),
        patience_seconds=60,
        most_disk_mib=1024,
    ),
    Case("saturating-writes", "{:,} setData at full speed", saturating_writes, 2_000_000),
    Case("concurrent-multis", "{:,} connections send two multis of 1 MB", concurrent_multis, 60),
    Case("pipelined-multis", "{:,} pipelined multis of 1 MB", pipelined_multis, 60),
    Case("restored-watches", "A setWatches of {:,} paths", restored_watches, 100_000),
    Case(
        "uncached-writes",
        "Multis all over {:,} nodes, with 16 MiB of cache",
        uncached_writes,
        1_000_000,
        settings={"ironkeeper.cacheSizeMb": 16},
    ),
]
