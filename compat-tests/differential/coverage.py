"""What a run has exercised, so that agreement cannot come from asking too little."""

from collections import Counter
from itertools import product

from wire.codes import CREATES, MULTIS, Change, Err, Mode, Op
from wire.messages import Event, Reply, Request

NEVER_SUCCEED = {Op.CHECK, Op.RECONFIG}
# Each needs a setting that these runs leave off, and has tests of its own.
NEVER_GIVEN = {
    Err.NEW_CONFIG_NO_QUORUM,
    Err.NOT_READ_ONLY,
    Err.EPHEMERAL_ON_LOCAL_SESSION,
    Err.AUTHENTICATION_REQUIRED,
}
LEAST_SUCCESS_SHARE = 0.6
LEAST_EVENTS_PER_REQUEST = 0.05


class Coverage:
    def __init__(self) -> None:
        self.requests = 0
        self.successes = 0
        self.events = 0
        self._seen: Counter[tuple[object, ...]] = Counter()

    def record(self, request: Request, events: list[Event], reply: Reply) -> None:
        errors = {reply.err}
        if request.op in MULTIS:
            errors.update(result.err for result in reply.fields)
            self._seen.update(("result", result.op) for result in reply.fields)
        if request.op in CREATES:
            self._seen["create", request.op, request.fields[3]] += 1
        succeeded = errors == {Err.OK}
        self.requests += 1
        self.successes += succeeded
        self.events += len(events)
        self._seen["success" if succeeded else "failure", request.op] += 1
        self._seen.update(("error", err) for err in errors)
        self._seen.update(
            ("replayed" if event.zxid == -1 else "event", event.change) for event in events
        )

    def gaps(self) -> list[object]:
        results = (Op.CREATE, Op.CREATE2, Op.DELETE, Op.SET_DATA, Op.CHECK)
        wanted = [
            *product(["success"], set(Op) - NEVER_SUCCEED),
            *product(["failure"], NEVER_SUCCEED),
            *product(["create"], CREATES, Mode),
            *product(["result"], (*results, Op.GET_DATA, Op.GET_CHILDREN)),
            *product(["error"], set(Err) - NEVER_GIVEN),
            *product(["event", "replayed"], Change),
        ]
        gaps: list[object] = [each for each in wanted if not self._seen[each]]
        if self.successes < LEAST_SUCCESS_SHARE * self.requests:
            gaps.append("too few successes")
        if self.events < LEAST_EVENTS_PER_REQUEST * self.requests:
            gaps.append("too few events")
        return gaps

    def __str__(self) -> str:
        return f"{self.requests} requests, {self.successes} successes, {self.events} events"
