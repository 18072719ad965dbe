"""A flipped bit is found, and never served or skipped."""

import struct
from contextlib import suppress
from typing import NamedTuple

import pytest

from disk.ledger import CHILDREN, Ledger
from disk.machine import BUSY_DISK
from disk.recovery import back_up, directories, last_words, rebuild_member, restore
from ensemble.agreement import agreed_tree
from ensemble.client import Client, create
from ensemble.conftest import PROPERTIES
from ensemble.test_catch_up import FORCED_SNAP
from harness import Ensemble, Ironkeeper, wait_until
from wire.connection import ClosedError

GROUP_HEADER = struct.Struct(">QII")
# An empty group: a header and a commit point.
SEAL_BYTES = GROUP_HEADER.size + 8
# In RocksDB's MANIFEST: a checksum, a length and a type.
RECORD_HEADER = struct.Struct("<IHB")
LARGE = [5_000]


class Bit(NamedTuple):
    file: object
    offset: int
    mask: int

    def flip(self):
        content = bytearray(self.file.read_bytes())
        content[self.offset] ^= self.mask
        self.file.write_bytes(content)
        print(f"flipped {self.mask:#04x} at {self.offset} in {self.file.name}")
        return self


def bit_in(file, random, offsets=None):
    offset = random.choice(offsets or range(file.stat().st_size))
    return Bit(file, offset, 1 << random.randrange(8))


def extents(file, header):
    """Of a segment's groups, or a short MANIFEST's records."""
    content, start = file.read_bytes() + bytes(header.size), 0
    while length := header.unpack_from(content, start)[1]:
        yield range(start, start := start + header.size + length)


def bit_in_one_of(file, random, parts, header):
    """A header is small, and is hit as often as the rest."""
    part = random.choice(parts)
    return bit_in(file, random, part[: header.size] if random.random() < 0.5 else part)


def tree_files(server, pattern):
    return sorted(
        file for file in directories(server)[0].glob(f"*/{pattern}") if file.stat().st_size
    )


def rocksdb_manifest(server):
    [current] = tree_files(server, "CURRENT")
    return current.with_name(current.read_text().strip())


def segments(server):
    return sorted(directories(server)[1].glob("0*"))


def bit_in_step(files, ledger, step, random):
    """Random data does not compress, so it can be found."""
    piece = ledger.payload(step)[1000:1032]
    [file] = [file for file in files if piece in file.read_bytes()]
    start = file.read_bytes().index(piece)
    return bit_in(file, random, range(start, start + len(piece)))


def choose_bit(target, server, ledger, random):
    match target:
        case "segment":
            file = segments(server)[0]
            groups = list(extents(file, GROUP_HEADER))
            # Nothing reads a seal behind the end that the manifest gives its segment.
            if len(groups[-1]) == SEAL_BYTES:
                groups.pop()
            return bit_in_one_of(file, random, groups, GROUP_HEADER)
        case "manifest":
            return bit_in(directories(server)[1] / "manifest", random)
        case "MANIFEST":
            file = rocksdb_manifest(server)
            return bit_in_one_of(file, random, list(extents(file, RECORD_HEADER)), RECORD_HEADER)
        case "CURRENT":
            return bit_in(tree_files(server, "CURRENT")[0], random)
        case "sst":
            step = random.randrange(CHILDREN // 2)
            return bit_in_step(tree_files(server, "*.sst"), ledger, step, random)


def settings_for(target):
    """With the default cache the tree is never flushed, so a start needs the whole log."""
    return {} if target == "segment" else BUSY_DISK


def fill(server):
    ledger = Ledger(server, LARGE)
    ledger.write(server, CHILDREN)
    return ledger


def serves(server, ledger):
    """Whether the server starts and answers every read. No answer may be wrong."""
    server.launch()
    wait_until(lambda: not server.running or server.mode(), "the start is over")
    with suppress(ClosedError, ConnectionError):
        ledger.check(server)
        return True
    return False


def assert_refused(server, ledger, bit):
    """A CURRENT that names a later MANIFEST looks like a power cut, and is put right."""
    earlier = len(server.log())
    if serves(server, ledger):
        repair = f"{bit.file}: it names a later MANIFEST"
        assert repair in server.log()[earlier:], f"{bit} has gone unnoticed"
        server.stop()
    else:
        assert str(bit.file) in last_words(server)


@pytest.mark.parametrize("target", ["segment", "manifest", "MANIFEST", "CURRENT", "sst"])
@pytest.mark.slice
def test_a_standalone_server_stops_and_names_the_file(servers, random, rounds, count, target):
    server = servers.start(Ironkeeper, settings_for(target))
    ledger = fill(server)
    server.stop()
    backup = back_up(server, server.directory / "backup")
    for _ in range(rounds(18)):
        bit = choose_bit(target, server, ledger, random).flip()
        assert_refused(server, ledger, bit)
        count(f"flipped bits: standalone, {target}")
        restore(server, backup)
    assert serves(server, ledger)


@pytest.mark.slice
def test_damage_at_the_end_of_rocksdbs_manifest_is_no_torn_tail(servers, random, rounds, count):
    """RocksDB alone would forget the last flush, and delete its file."""
    server = servers.start(Ironkeeper, BUSY_DISK)
    ledger = Ledger(server, LARGE)
    for _ in range(rounds(12)):
        ledger.write(server, 4)
        server.stop()
        file = rocksdb_manifest(server)
        record = random.choice(list(extents(file, RECORD_HEADER))[-2:])
        bit = bit_in(file, random, record[4 : RECORD_HEADER.size]).flip()
        assert_refused(server, ledger, bit)
        count("flipped bits: standalone, MANIFEST")
        bit.flip()
        assert serves(server, ledger)


@pytest.mark.slice
def test_a_current_that_names_a_manifest_which_never_landed(servers):
    server = servers.start(Ironkeeper, BUSY_DISK)
    ledger = fill(server)
    server.stop()
    tree_files(server, "CURRENT")[0].write_text("MANIFEST-900000\n")
    assert serves(server, ledger)


def test_any_other_bit_of_the_tree_is_found_or_is_not_used(servers, random, rounds, count):
    server = servers.start(Ironkeeper, BUSY_DISK)
    ledger = fill(server)
    server.stop()
    backup = back_up(server, server.directory / "backup")
    for _ in range(rounds(48)):
        file = random.choice(tree_files(server, random.choice(["*.sst"] * 3 + ["[IO]*"])))
        # A table ends with its filter, its index, its properties and a footer.
        bit = bit_in(file, random, range(file.stat().st_size)[-random.choice([60, 2_000]) :]).flip()
        if not serves(server, ledger):
            # RocksDB does not always say which table's properties it cannot parse.
            assert str(bit.file.parent) in last_words(server)
        server.kill()
        count("flipped bits: standalone, the tree's other bytes")
        restore(server, backup)


def crash_before_the_seal(server, path):
    """Writes the node. However late the kill comes, its group is the last in the newest segment."""
    with Client(server) as client:
        client.run(create(path))
        server.kill()
    file = segments(server)[-1]
    content = file.read_bytes()
    [group] = [it for it in extents(file, GROUP_HEADER) if content.index(path.encode()) in it]
    file.write_bytes(content[: group.stop].ljust(len(content), b"\0"))
    return file


def test_after_a_crash_only_an_unsealed_last_group_is_a_torn_tail(servers, random, rounds, count):
    server = servers.start(Ironkeeper)
    ledger = fill(server)
    file = crash_before_the_seal(server, "/last")
    backup = back_up(server, server.directory / "backup")
    *earlier, last = extents(file, GROUP_HEADER)
    for _ in range(rounds(12)):
        assert_refused(server, ledger, bit_in_one_of(file, random, earlier, GROUP_HEADER).flip())
        count("flipped bits: standalone, segment")
        restore(server, backup)

        bit_in_one_of(file, random, [last], GROUP_HEADER).flip()
        printed = len(server.log())
        assert serves(server, ledger)
        assert f'dropping the log\'s torn tail file="{file}"' in server.log()[printed:]
        with Client(server) as client:
            assert client.latest("/last") is None
        server.kill()
        count("flipped bits: standalone, the last group")
        restore(server, backup)


def filled_trio(servers, settings):
    ensemble = Ensemble(servers, [Ironkeeper] * 3, settings, PROPERTIES).form()
    return ensemble, fill(ensemble[3])


@pytest.mark.parametrize("target", ["segment", "manifest", "MANIFEST", "sst"])
def test_a_member_is_rebuilt_from_the_others(servers, random, count, target):
    ensemble, ledger = filled_trio(servers, settings_for(target))
    agreed_tree(ensemble)
    sid = random.choice([1, 2, 3])
    member = ensemble[sid]
    member.stop()
    ensemble.leader()
    assert_refused(member, ledger, choose_bit(target, member, ledger, random).flip())
    count(f"flipped bits: a member, {target}")
    ledger.write(ensemble[ensemble.leader()], 5)
    rebuild_member(ensemble, sid)
    ledger.check(member)
    agreed_tree(ensemble)


def test_damage_in_the_retained_log_is_not_sent_as_a_diff(servers, random, count):
    ensemble, ledger = filled_trio(servers, {"ironkeeper.cacheSizeMb": 0})
    ensemble.kill(1)
    missed = ledger.sent + 5
    # The tree moves on to a second segment, and a start empties the log's copy in memory.
    for _ in range(2):
        ledger.write(ensemble[ensemble.leader()], 15)
        for sid in (2, 3):
            ensemble[sid].stop()
        ensemble.launch(2, 3)
    ensemble.kill(2, 3)
    bits = {sid: bit_in_step(segments(ensemble[sid]), ledger, missed, random) for sid in (2, 3)}
    for bit in bits.values():
        bit.flip()
    leader = ensemble.start(2, 3)
    ensemble.start(1)
    assert f"its DIFF cannot be read: {bits[leader].file}" in ensemble[leader].log()
    assert ensemble[1].catch_ups()[-1] == "SNAP"
    count("flipped bits: a leader, DIFF")
    ledger.check(ensemble[1])
    agreed_tree(ensemble)


def test_damage_in_the_tree_is_not_sent_as_a_snap(servers, random, count):
    ensemble, ledger = filled_trio(servers, BUSY_DISK | FORCED_SNAP)
    ensemble.kill(1)
    ledger.check(ensemble[3])
    for sid in (2, 3):
        ensemble[sid].stop()
    bit = choose_bit("sst", ensemble[3], ledger, random).flip()
    ensemble.launch(1, 3)
    assert str(bit.file) in last_words(ensemble[3])
    count("flipped bits: a leader, SNAP")
    ensemble.start(2)
    rebuild_member(ensemble, 3)
    ledger.check(ensemble[1])
    agreed_tree(ensemble)
