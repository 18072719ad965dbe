"""Where the programs under test are, and how to call them."""

import os
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / "target"

# A short test is over before the optimizing compiler pays off.
QUICK_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


def built(path: Path, make_target: str) -> Path:
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run `make {make_target}`")
    return path


def ironkeeper_binary() -> Path:
    path = os.environ.get("IRONKEEPER_BIN", TARGET / "release/ironkeeper")
    return built(Path(path).resolve(), "build")


def zookeeper_classpath(jars: str = "jars") -> str:
    return f"{tool(jars)}/*"


def tool(name: str) -> str:
    """One of the things that `make test-tools` puts under target/."""
    return str(built(TARGET / name, "test-tools"))


def java_client(main_class: str, properties: Mapping[str, object] | None = None) -> list[str]:
    """The command that runs zkCli or our own Java client."""
    # Without JLine zkCli reads plain lines, and prints neither prompts nor echoes.
    jars = [str(jar) for jar in Path(tool("jars")).glob("*.jar") if "jline" not in jar.name]
    classpath = os.pathsep.join([tool("clients/java"), *jars])
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"
    flags = [f"-D{name}={value}" for name, value in (properties or {}).items()]
    return ["java", *QUICK_JVM, quiet, *flags, "-cp", classpath, main_class]
