"""Runs statements in one embedded ClickHouse, with one line of JSON each way.

The argument is what chdb's `Session` takes.
"""

import json
import sys
from importlib import import_module


def main() -> None:
    # Only `make apps` installs chdb, so mypy must not look for it.
    session = import_module("chdb.session").Session(sys.argv[1])
    for line in sys.stdin:
        _, statement = json.loads(line)
        answer: dict[str, object]
        try:
            answer = {"result": session.query(statement, "TSV").data().splitlines()}
        except RuntimeError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
