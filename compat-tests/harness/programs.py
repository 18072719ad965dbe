"""Where the programs under test are, and how to call them."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / "target"


def built(path: Path, make_target: str) -> Path:
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run `make {make_target}`")
    return path


def ironkeeper_binary() -> Path:
    path = os.environ.get("IRONKEEPER_BIN", TARGET / "release/ironkeeper")
    return built(Path(path).resolve(), "build")


def zookeeper_classpath() -> str:
    return f"{built(TARGET / 'jars', 'test-tools')}/*"
