"""Random requests, most of which succeed."""

from collections.abc import Callable
from random import Random
from typing import TypeVar

from differential import values
from differential.known_tree import KnownTree
from wire.codes import ANY_VERSION, CREATES, OPEN_ACL, Acl, Mode, Op, Perm
from wire.messages import Request, encode_body, request

T = TypeVar("T")
TTL_MODES = (Mode.TTL, Mode.TTL_SEQUENTIAL)
PLAIN_MODES = [Mode.PERSISTENT] * 6 + [Mode(flags) for flags in range(4)]
WATCHING_READS = (Op.EXISTS, Op.GET_DATA, Op.GET_CHILDREN, Op.GET_CHILDREN2)


class Rng(Random):
    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def one_of(self, weights: dict[Callable[[], T], float]) -> T:
        """Call one of the functions."""
        return self.choices(list(weights), list(weights.values()))[0]()


class Requests:
    def __init__(self, rng: Rng, tree: KnownTree, *, malformed_writes: bool) -> None:
        self._malformed_writes = malformed_writes
        self._rng = rng
        self._tree = tree
        self._tree_size = rng.choice([6, 15, 50])
        self._watched: list[str | None] = ["/"]

    def pipelinable(self) -> Request:
        """A request whose answer is the same whether or not earlier ones are still pending."""
        return self._rng.one_of(
            {
                self._write: 35,
                self._set_acl: 2,
                self._multi: 8,
                self._read: 35,
                self._multi_read: 3,
                self._add_watch: 2,
                self._find_watch: 4,
                self._ask_session: 4,
            }
        )

    def solitary(self) -> Request:
        """A request that is sent only when no other is pending."""
        return self._rng.one_of(
            {
                self._set_acl: 4,
                self._odd_create: 6,
                self._odd_multi: 5,
                self._odd_multi_read: 1,
                self._write_reserved: 1,
                self._padded: 1,
                self._disabled_feature: 1,
                self.auth: 1,
            }
        )

    def truncated(self) -> Request:
        makers = [self._multi_read, self._read, self._add_watch, self._find_watch]
        if self._malformed_writes:
            makers = [self._multi, *makers, self._write, self._write, self._set_acl]
        whole = self._rng.choice(makers)()
        return whole._replace(bytes_cut=self._rng.randint(1, len(encode_body(whole))))

    def fatal(self) -> Request:
        """A request that costs the connection but not the session."""
        return self._rng.choice(
            [
                request(self._rng.choice(values.UNKNOWN_OPCODES)),
                request(Op.AUTH, 0, *self._rng.choice(values.BAD_AUTHS)),
                self._check(),
            ]
        )

    def auth(self) -> Request:
        if self._rng.chance(0.1):
            return request(Op.AUTH, 7, "ip", b"ignored")
        credential = self._rng.choice([*values.CREDENTIALS, values.SUPER_CREDENTIAL])
        return request(Op.AUTH, 0, "digest", credential)

    def set_watches(self, last_zxid: int) -> Request:
        op, count = self._rng.choice([(Op.SET_WATCHES, 3), (Op.SET_WATCHES2, 5)])
        lists: list[list[str | None] | None] = [
            [self._watch(self._path() or "/") for _ in range(self._rng.randrange(4))]
            for _ in range(count)
        ]
        if self._rng.chance(0.03):
            null = self._rng.randrange(count)
            lists[: null + 1] = [*([] for _ in range(null)), None]
        return request(op, max(0, last_zxid - self._rng.choice([0, 1, 2, 10, 100])), *lists)

    def quota_change(self) -> list[Request]:
        """Set, alter, read or remove a quota on a node near the root."""
        rng = self._rng
        names = self._tree.node().split("/")[1 : rng.randint(2, 3)]
        if names[0] == "zookeeper":
            return []
        folders = ["/".join([values.QUOTA_ROOT, *names[: end + 1]]) for end in range(len(names))]
        limits, stats = f"{folders[-1]}/zookeeper_limits", f"{folders[-1]}/zookeeper_stats"
        text = f"count={rng.choice([-1, 1, 5])},bytes={rng.choice([-1, 10, 900])}"
        if rng.chance(0.7):
            text += f"=;byteHardLimit={rng.choice([-1, 0, 300, 2000])}"
            text += f";countHardLimit={rng.choice([-1, 0, 3, 8])}"
        data = rng.choice(values.ODD_QUOTAS) if rng.chance(0.2) else text.encode()
        nodes = [(limits, data), (stats, b"count=0,bytes=0")]
        creates = [
            request(Op.CREATE, path, data, OPEN_ACL, Mode.PERSISTENT)
            for path, data in [(folder, None) for folder in folders] + rng.sample(nodes, 2)
        ]
        deletes = [request(Op.DELETE, path, ANY_VERSION) for path in (limits, stats)]
        change = rng.choice(
            [
                creates,
                [*creates[:-2], request(Op.MULTI, *creates[-2:])],
                [request(Op.SET_DATA, limits, data, ANY_VERSION)],
                rng.sample(deletes, rng.randint(1, 2)),
                [],
                [],
            ]
        )
        return [*change, request(Op.GET_DATA, stats, rng.chance(0.5))]

    def _write(self) -> Request:
        growing = len(self._tree) < self._tree_size
        return self._rng.one_of(
            {
                self._create: 6 if growing else 2,
                self._delete: 2 if growing else 5,
                self._set_data: 4,
            }
        )

    def _create(self) -> Request:
        op = self._rng.choice([Op.CREATE, Op.CREATE2, *CREATES])
        modes = {Op.CREATE_CONTAINER: [Mode.CONTAINER], Op.CREATE_TTL: TTL_MODES}
        mode = self._rng.choice(modes.get(op, PLAIN_MODES))
        return self._create_as(op, mode, self._acl(), values.TTLS)

    def _odd_create(self) -> Request:
        mode = self._rng.choice([*Mode, *values.BAD_MODES])
        acl = self._odd_acl() if self._rng.chance(0.4) else self._acl()
        ttls = values.TTLS + (values.BAD_TTLS if mode in TTL_MODES else [0])
        return self._create_as(self._rng.choice(CREATES), mode, acl, ttls)

    def _create_as(self, op: Op, mode: int, acl: Acl | None, ttls: list[int]) -> Request:
        ttl = [self._rng.choice(ttls)] if op == Op.CREATE_TTL else []
        path = self._odd_path() if self._rng.chance(0.06) else self._tree.new_child()
        return request(op, path or "", self._data(), acl, mode, *ttl)

    def _delete(self) -> Request:
        path = self._tree.leaf() if self._rng.chance(0.8) else self._path() or ""
        return request(Op.DELETE, path, self._version(path))

    def _set_data(self) -> Request:
        path = self._path() or ""
        return request(Op.SET_DATA, path, self._data(), self._version(path))

    def _check(self) -> Request:
        path = self._path() or ""
        return request(Op.CHECK, path, self._version(path))

    def _set_acl(self) -> Request:
        path = self._path()
        acl = self._rng.one_of({self._acl: 4, self._mixed_acl: 3, self._odd_acl: 2})
        return request(Op.SET_ACL, path, acl, self._version(path, "aversion"))

    def _write_reserved(self) -> Request:
        """A write to a reserved node or to the null path."""
        path = self._rng.choice([*values.RESERVED, None, None])
        return self._rng.choice(
            [
                request(Op.DELETE, path, ANY_VERSION),
                request(Op.CREATE, path, b"", OPEN_ACL, Mode.PERSISTENT),
                request(Op.SET_DATA, None if path == values.CONFIG else path, b"r", ANY_VERSION),
            ]
        )

    def _multi(self) -> Request:
        ops: list[Request] = []
        for _ in range(self._rng.choice([0, 1, 2, 2, 3, 3, 6])):
            ops.append(self._rng.one_of({self._write: 5, self._check: 1}))
            if self._rng.chance(0.25):
                ops.append(self._follow_up(ops[-1].fields[0]))
        return request(Op.MULTI, *ops)

    def _follow_up(self, path: str) -> Request:
        """An op whose outcome depends on the one before it."""
        return self._rng.choice(
            [
                request(Op.CREATE2, path, self._data(), OPEN_ACL, Mode.PERSISTENT),
                request(Op.CREATE2, f"{path}/a", None, OPEN_ACL, Mode.EPHEMERAL_SEQUENTIAL),
                request(Op.SET_DATA, path, self._data(), self._rng.choice([ANY_VERSION, 0])),
                request(Op.CHECK, path, self._rng.randrange(2)),
                request(Op.DELETE, path, ANY_VERSION),
            ]
        )

    def _odd_multi(self) -> Request:
        misfits = {self._read: 1, self._set_acl: 1} if self._malformed_writes else {}
        last = self._rng.one_of({self._odd_create: 6, self._write_reserved: 2, **misfits})
        if last.op in CREATES and last.fields[2] is None:
            return last
        return request(Op.MULTI, *self._multi().fields[: self._rng.randrange(3)], last)

    def _multi_read(self) -> Request:
        reads = [
            request(self._rng.choice([Op.GET_DATA, Op.GET_CHILDREN]), self._path(), watch)
            for watch in self._rng.choices([True, False], k=self._rng.randrange(5))
        ]
        return request(Op.MULTI_READ, *reads)

    def _odd_multi_read(self) -> Request:
        last = self._rng.one_of({self._write: 2, self._read: 1})
        return request(Op.MULTI_READ, *self._multi_read().fields[: self._rng.randrange(3)], last)

    def _read(self) -> Request:
        path = self._path()
        if self._rng.chance(0.25):
            op = self._rng.choice([Op.GET_ACL, Op.GET_ACL, Op.GET_ALL_CHILDREN_NUMBER])
            return request(op, "/" if path == "" else path)
        watch = self._rng.chance(0.6)
        return request(
            self._rng.choice(WATCHING_READS), self._watch(path) if watch else path, watch
        )

    def _add_watch(self) -> Request:
        mode = self._rng.choice([-1, 2] if self._rng.chance(0.05) else [0, 1])
        return request(Op.ADD_WATCH, self._watch(self._path() or ""), mode)

    def _find_watch(self) -> Request:
        op = self._rng.choice([Op.CHECK_WATCHES, Op.REMOVE_WATCHES])
        kind = self._rng.choice([0, 6] if self._rng.chance(0.05) else [1, 2, 3, 3, 4, 5])
        return request(op, self._rng.choice(self._watched[-8:]) or "", kind)

    def _ask_session(self) -> Request:
        prefix = self._rng.choice([None, "", " ", "/", " / ", "/a", "/a/", self._tree.node()])
        return self._rng.choice(
            [
                request(Op.PING),
                request(Op.WHO_AM_I),
                request(Op.SYNC, self._path()),
                request(Op.GET_EPHEMERALS, prefix),
            ]
        )

    def _disabled_feature(self) -> Request:
        return self._rng.choice(
            [
                request(Op.SASL, self._rng.choice([b"", b"token"])),
                request(Op.RECONFIG, None, "9", None, self._rng.choice([-1, 5])),
            ]
        )

    def _padded(self) -> Request:
        return self.pipelinable()._replace(padding=self._rng.randbytes(5))

    def _watch(self, path: str | None) -> str | None:
        self._watched.append(path)
        return path

    def _path(self) -> str | None:
        return self._rng.one_of({self._tree.node: 86, self._tree.new_child: 8, self._odd_path: 6})

    def _odd_path(self) -> str | None:
        if self._rng.chance(0.5):
            return self._rng.choice(values.ODD_PATHS)
        return self._tree.node() + self._rng.choice(values.ODD_SUFFIXES)

    def _version(self, path: str | None, counter: str = "version") -> int:
        stat = self._tree.last_stat(path)
        known = getattr(stat, counter) if stat else 0
        return self._rng.choices([ANY_VERSION, known, known + 1, -2], [60, 34, 5, 1])[0]

    def _data(self) -> bytes | None:
        if self._rng.chance(0.2):
            return self._rng.choice([None, b""])
        sizes = values.LARGE_DATA_SIZES if self._rng.chance(0.01) else values.DATA_SIZES
        return self._rng.randbytes(self._rng.choice(sizes))

    def _acl(self) -> Acl:
        return self._mixed_acl() if self._rng.chance(0.12) else OPEN_ACL

    def _mixed_acl(self) -> Acl:
        perms = [Perm.ALL, Perm.ALL, self._rng.randrange(32), self._rng.randrange(32), 0, 255, -1]
        acl: Acl = [
            (self._rng.choice(perms), *self._rng.choice(values.IDS))
            for _ in range(self._rng.randint(1, 4))
        ]
        if self._rng.chance(0.5):
            acl.append((Perm.ALL ^ self._rng.choice(list(Perm)), "world", "anyone"))
        return acl + acl[: self._rng.randrange(2)]

    def _odd_acl(self) -> Acl | None:
        bad = (Perm.ALL, *self._rng.choice(values.BAD_IDS))
        null = (Perm.ALL, *self._rng.choice(values.NULL_IDS))
        acls: list[Acl | None] = [None, [], [null], [bad], [bad], [*self._mixed_acl(), bad]]
        return self._rng.choice(acls)
