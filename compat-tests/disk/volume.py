"""A directory that knows which of its changes are synced, and so what a power cut may leave.

It promises what docs/storage.md asks of a disk, and no more.
"""

import os
import shutil
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import NamedTuple

SECTOR_BYTES = 512


class Call(NamedTuple):
    kind: str
    path: Path
    # A rename's or a link's old path, or a name for the open file.
    other: str
    # An offset, a length, flags or a mode.
    number: int
    data: bytes

    @classmethod
    def decode(cls, request: bytes) -> "Call | None":
        """None if the sender was killed before it had said what it wanted."""
        match request.split(b"\0", 4):
            case kind, path, other, number, data:
                return cls(kind.decode(), Path(path.decode()), other.decode(), int(number), data)
        return None

    def __str__(self) -> str:
        extent = f" {len(self.data)} bytes at {self.number}" if self.kind == "write" else ""
        return f"{self.kind} {self.path}{extent}"


class Edit(NamedTuple):
    """A write, or without data a truncation."""

    offset: int
    data: bytes | None

    def apply(self, content: bytearray) -> None:
        content.extend(bytes(max(0, self.offset - len(content))))
        if self.data is None:
            del content[self.offset :]
        else:
            content[self.offset : self.offset + len(self.data)] = self.data

    def remains(self, random: Random) -> list["Edit"]:
        """Nothing, all, a beginning, or some pieces in a file that may have its new length."""
        fate = random.choice(["lost", "whole", "cut", "scattered"])
        if fate == "lost":
            return []
        if fate == "whole" or not self.data:
            return [self]
        # Zeros that are written ahead would make most tears miss the data.
        length = len(self.data.rstrip(b"\0"))
        if fate == "cut":
            return [Edit(self.offset, self.data[: random.randint(0, length)])]
        step = SECTOR_BYTES if length > SECTOR_BYTES else random.randint(1, length + 1)
        pieces = [
            Edit(self.offset + start, self.data[start : start + step])
            for start in range(0, length, step)
        ]
        growth = Edit(self.offset + len(self.data), b"")
        return [piece for piece in [*pieces, growth] if random.random() < 0.7]


@dataclass(eq=False)
class File:
    cached: bytearray = field(default_factory=bytearray)
    synced: bytearray = field(default_factory=bytearray)
    unsynced: list[Edit] = field(default_factory=list)

    def edit(self, edit: Edit) -> None:
        edit.apply(self.cached)
        self.unsynced.append(edit)

    def sync(self) -> None:
        for edit in self.unsynced:
            edit.apply(self.synced)
        self.unsynced.clear()

    def after_cut(self, random: Random | None) -> bytes:
        content = self.synced.copy()
        for edit in self.unsynced:
            for piece in edit.remains(random) if random else []:
                piece.apply(content)
        return bytes(content)


class Directory:
    pass


Node = File | Directory
# Each file's contents, and None for a directory.
Image = dict[Path, bytes | None]


@dataclass
class DirectoryChange:
    """A change of directory entries. It lands whole or not at all, and in any order with others."""

    entries: list[tuple[Node, str, Node | None]]
    # The directories that have yet to be synced.
    awaits: set[Node]


class Volume:
    """Makes the calls on the real files. What is there at first counts as synced."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._by_inode: dict[int, Node] = {root.stat().st_ino: Directory()}
        self._namings: list[DirectoryChange] = []
        for path, content in image_of(root).items():
            is_file = content is not None
            self._add(
                path, File(bytearray(content), bytearray(content)) if is_file else Directory()
            )
            self._namings[-1].awaits.clear()

    def perform(self, call: Call) -> int:
        match call.kind:
            case "create":
                is_new = not call.path.exists()
                os.close(os.open(call.path, call.number, 0o644))
                if is_new:
                    self._add(call.path, File())
                elif call.number & os.O_TRUNC:
                    self._node(call.path).edit(Edit(0, None))
            case "write":
                with open(call.other, "r+b") as file:
                    file.seek(call.number)
                    file.write(call.data)
                    self._node(file.fileno()).edit(Edit(call.number, call.data))
            case "truncate":
                with open(call.other, "r+b") as file:
                    file.truncate(call.number)
                    self._node(file.fileno()).edit(Edit(call.number, None))
            case "sync" if isinstance(file := self._node(call.other), File):
                file.sync()
            case "sync":
                for naming in self._namings:
                    naming.awaits.discard(file)
            case "mkdir":
                call.path.mkdir(call.number)
                self._add(call.path, Directory())
            case "rename":
                old = Path(call.other)
                old.rename(call.path)
                self._name({old: None, call.path: self._node(call.path)})
            case "link":
                call.path.hardlink_to(call.other)
                self._name({call.path: self._node(call.path)})
            case "unlink" | "rmdir":
                getattr(os, call.kind)(call.path)
                self._name({call.path: None})
            case _:
                raise NotImplementedError(call.kind)
        return len(call.data)

    def fail_sync(self, call: Call) -> None:
        """As Linux does: the pages stay readable, but count as clean, so no later sync has them."""
        if isinstance(file := self._node(call.other), File):
            file.unsynced = [edit for edit in file.unsynced if edit.data is None]

    def check(self) -> None:
        """A change that did not come through `perform` shows as a difference."""
        expected, actual = self._image(self._namings, lambda file: file.cached), image_of(self.root)
        strays = [
            str(path)
            for path in expected.keys() | actual.keys()
            if expected.get(path, "absent") != actual.get(path, "absent")
        ]
        assert not strays, f"a call that is not intercepted has changed {strays}"

    def cut_power(self, random: Random | None) -> None:
        """Rebuilds the files. Without `random`, nothing unsynced survives. The volume is spent."""
        self.check()
        kept = [it for it in self._namings if not it.awaits or (random and random.random() < 0.5)]
        image = self._image(kept, lambda file: file.after_cut(random))
        shutil.rmtree(self.root)
        self.root.mkdir()
        for path, content in image.items():
            if content is None:
                path.mkdir()
            else:
                path.write_bytes(content)

    def _node(self, file: Path | str | int) -> Node:
        return self._by_inode[os.stat(file).st_ino]

    def _add(self, path: Path, node: Node) -> None:
        self._by_inode[path.stat().st_ino] = node
        self._name({path: node})

    def _name(self, nodes: dict[Path, Node | None]) -> None:
        entries = [(self._node(path.parent), path.name, node) for path, node in nodes.items()]
        self._namings.append(DirectoryChange(entries, {directory for directory, _, _ in entries}))

    def _image(self, namings, content_of) -> Image:
        listings = defaultdict(dict)
        for directory, name, node in (entry for naming in namings for entry in naming.entries):
            listings[directory][name] = node

        def walk(directory, parent):
            for name, node in listings[directory].items():
                if isinstance(node, File):
                    yield parent / name, content_of(node)
                elif node:
                    yield parent / name, None
                    yield from walk(node, parent / name)

        return dict(walk(self._node(self.root), self.root))


def image_of(root: Path) -> Image:
    """Parents come before their children."""
    return {path: None if path.is_dir() else path.read_bytes() for path in sorted(root.rglob("*"))}
