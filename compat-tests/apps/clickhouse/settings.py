"""ClickHouse's configuration files."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

from harness.servers import Settings


def zookeeper_nodes(endpoints: Iterable[tuple[str, int]]) -> Settings:
    """The part of `<zookeeper>` that names the servers."""
    return {"node": [{"host": host, "port": port} for host, port in endpoints]}


def write_settings(file: Path, settings: Settings) -> Path:
    """A mapping becomes nested elements, and a list repeats its element."""
    root = Element("clickhouse")
    _fill(root, settings)
    ElementTree(root).write(file)
    return file


def _fill(element: Element, content: object) -> None:
    if not isinstance(content, Mapping):
        element.text = str(content)
        return
    for name, value in content.items():
        for each in value if isinstance(value, list) else [value]:
            _fill(SubElement(element, name), each)
