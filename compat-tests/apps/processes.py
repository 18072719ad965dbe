"""The processes of an application."""

import json
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from harness.programs import QUICK_JVM, TARGET, built
from harness.servers import READABLE_JAVA_LOG


def java(app: str, main_class: str, properties: Mapping[str, object] | None = None) -> list[str]:
    home = TARGET / "apps" / app
    classpath = os.pathsep.join([str(built(home / "classes", "apps")), f"{home}/jars/*"])
    flags = [f"-D{name}={value}" for name, value in (properties or {}).items()]
    return [
        "java",
        *QUICK_JVM,
        "-Xmx512m",
        *READABLE_JAVA_LOG,
        *flags,
        "-cp",
        classpath,
        main_class,
    ]


class Process:
    """Runs while its `with` block does. `options` are those of `subprocess.Popen`."""

    def __init__(self, command: Sequence[str], log_file: Path, **options: Any) -> None:
        self._command = command
        self._log_file = log_file
        self._options = options

    def launch(self) -> None:
        with self._log_file.open("ab") as log:
            options: dict[str, Any] = {
                "cwd": self._log_file.parent,
                "stdin": subprocess.DEVNULL,
                "stdout": log,
                "stderr": log,
            }
            self._process = subprocess.Popen(self._command, **options | self._options)

    def kill(self) -> None:
        with self._process:
            self._process.kill()

    def __enter__(self) -> Self:
        self.launch()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


class Driver(Process):
    """A Java program that has handed an object to `Remote.serve`."""

    def __init__(self, command: Sequence[str], log_file: Path) -> None:
        super().__init__(
            command, log_file, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def call(self, method: str, *arguments: object) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps([method, *arguments]), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, f"the driver has exited: see {self._log_file}"
        answer = json.loads(line)
        assert "error" not in answer, answer["error"]
        return answer["result"]
