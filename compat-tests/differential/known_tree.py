"""A rough picture of the tree, learnt from replies, so that most requests make sense."""

from random import Random
from typing import Any

from differential.values import NAMES, QUOTA_ROOT
from wire.codes import CREATES, Err, Op
from wire.messages import Reply, Request, Stat

MAX_DEPTH = 4


def child_of(parent: str, name: str) -> str:
    return f"{parent.rstrip('/')}/{name}"


class KnownTree:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._stats: dict[str, Stat | None] = {}

    def __len__(self) -> int:
        return len(self._stats)

    def node(self) -> str:
        return self._random.choice(list(self._stats) or ["/a"])

    def leaf(self) -> str:
        parents = {path.rpartition("/")[0] for path in self._stats}
        return self._random.choice([path for path in self._stats if path not in parents] or ["/a"])

    def new_child(self) -> str:
        parents = [path for path in self._stats if path.count("/") < MAX_DEPTH]
        return child_of(self._random.choice(["/", *parents]), self._random.choice(NAMES))

    def last_stat(self, path: str | None) -> Stat | None:
        return self._stats.get(path or "")

    def learn(self, request: Request, reply: Reply) -> None:
        if request.op != Op.MULTI:
            self._learn(request, reply.err, reply.fields)
        elif reply.fields and all(result.err == Err.OK for result in reply.fields):
            for op, result in zip(request.fields, reply.fields, strict=True):
                self._learn(op, Err.OK, result.fields)

    def _learn(self, request: Request, err: int, fields: tuple[Any, ...]) -> None:
        path = request.fields[0] if request.fields else ""
        if err == Err.OK and request.op in CREATES:
            path = fields[0]
            # Random writes stay out of the quota tree, where text has a meaning.
            if not path.startswith(QUOTA_ROOT):
                self._stats[path] = None
        if err == Err.NO_NODE or (err == Err.OK and request.op == Op.DELETE):
            self._stats.pop(path, None)
        elif fields and isinstance(fields[-1], Stat) and path in self._stats:
            self._stats[path] = fields[-1]
