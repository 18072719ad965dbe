"""The words and the commands have the shapes of a live Java server's, in each role."""

import re

import pytest

from ensemble.client import LOCAL_SESSIONS, READ_ONLY_SESSION, Client, create, set_data
from harness import Ensemble, Ironkeeper, JavaZooKeeper, wait_until
from operations.web import ADMIN, command, fetch, with_admin
from wire.codes import Mode, Op

pytestmark = [pytest.mark.ours_only, pytest.mark.xdist_group("like_java")]
ROLES = ["standalone", "leader", "follower", "observer", "read-only", "looking"]
WORDS = [
    "ruok",
    "isro",
    "srvr",
    "stat",
    "conf",
    "cons",
    "wchs",
    "wchc",
    "wchp",
    "dirs",
    "gtmk",
    "hash",
    "dump",
    "crst",
    "srst",
]
# Java's keys for what it learns by pinging, and for what it counts about each observer.
NOT_OURS = re.compile(
    r"\.(empty|wildcard_addresses|\w*reachable\w*)\b|observers\[\]\.(?!sid|last_zxid)"
)


def populate(server):
    client = Client(server)
    client.run(create("/own-" + server.mode(), mode=Mode.EPHEMERAL), *[set_data("/", b"")] * 130)
    client.do(Op.GET_DATA, "/", True)
    return client


def in_each_role(servers, kind):
    """Yields each role with a server in it, while a session there has a watch."""
    alone = with_admin(servers.create(kind)).start()
    with populate(alone):
        yield "standalone", alone
    alone.kill()
    ensemble = Ensemble(servers, [kind] * 2, observers=[kind])
    ensemble[1].properties["readonlymode.enabled"] = "true"
    for member in ensemble.members.values():
        with_admin(member)
    ensemble.start(1, 2, 3)
    for role, sid in (("leader", 2), ("follower", 1), ("observer", 3)):
        with populate(ensemble[sid]):
            yield role, ensemble[sid]
    ensemble.kill(1, 2)
    ensemble[1].settings |= LOCAL_SESSIONS  # Java's read-only mode has no others.
    ensemble.launch(1)
    wait_until(lambda: ensemble[1].mode() == "read-only", "it serves reads")
    # Without a session, the list of connections would depend on whether a word's has closed yet.
    with Client(ensemble[1], READ_ONLY_SESSION) as reader:
        reader.do(Op.GET_DATA, "/", True)
        yield "read-only", ensemble[1]
    yield "looking", ensemble[3]


def text_shape(text):
    """The kinds of line, in the order of their first appearance."""
    text = re.sub(r"(version: |Dir=|expire at ).*", r"\1", text)
    text = re.sub(r"0x[0-9a-f]+|\b[0-9a-f]+(?=: -?\d+$)|-?\d+(\.\d+)?", "N", text, flags=re.M)
    # We have no sets of connections, and leave out the empty sets of sessions.
    text = re.sub(r"^N expire at \n", "", text, flags=re.M)
    return (
        sorted(set(text.split("\n")))
        if "[N](" in text or "dump:" in text
        else list(dict.fromkeys(text.split("\n")))
    )


def json_shape(value, path=""):
    match value:
        case dict():
            keys = {key: "N" if re.fullmatch(r"\d+", key) else key for key in value}
            return {it for key in value for it in json_shape(value[key], f"{path}.{keys[key]}")}
        case list():
            return {it for each in value for it in json_shape(each, f"{path}[]")}
    kind = "number" if type(value) in (int, float) else type(value).__name__
    return set() if NOT_OURS.search(path) else {f"{path}: {kind}"}


def observe(servers, kind):
    seen = {}
    for role, server in in_each_role(servers, kind):
        index = fetch(server.settings[ADMIN], "/commands")[1].decode()
        changing = {"snapshot", "restore", "shed_connections"}
        names = sorted(set(re.findall(r">(\w+)</a>", index)) - changing)
        # Java answers this one with 500 while it looks.
        asked = [name for name in names if (role, name) != ("looking", "monitor")]
        asked.sort(key=lambda name: name.endswith("reset"))
        mntr = server.four_letter_word("mntr")
        words = {word: server.four_letter_word(word) for word in WORDS if not word.endswith("rst")}
        commands = {name: command(server, name) for name in asked}
        words |= {word: server.four_letter_word(word) for word in ("crst", "srst")}
        seen[role] = {"words": words, "commands": commands, "mntr": mntr}
    servers.clear()
    return seen


@pytest.fixture(scope="module")
def seen(module_servers):
    return [observe(module_servers, kind) for kind in (Ironkeeper, JavaZooKeeper)]


@pytest.mark.parametrize("role", ROLES)
def test_the_words(seen, role):
    ours, javas = (
        {
            word: text_shape(text.rstrip("\n") + "\n" if role == "looking" else text)
            for word, text in each[role]["words"].items()
        }
        for each in seen
    )
    if role == "read-only":  # We go on to list the ensemble.
        ours["conf"] = [it for it in ours["conf"] if it in javas["conf"]] + [""]
    # ClickHouse Keeper's names for the sizes follow Java's.
    ours["dirs"] = [it for it in ours["dirs"] if "_dir_size" not in it]
    assert ours == javas


@pytest.mark.parametrize("role", ROLES)
def test_the_commands(seen, role):
    ours, javas = (each[role]["commands"] for each in seen)
    assert ours.keys() == javas.keys() and len(ours) > 20
    # These list a JVM's properties and internals.
    compared = ours.keys() - {"environment", "system_properties", "monitor"}
    shapes = [
        {it for name in compared for it in json_shape(each[name], name)} for each in (ours, javas)
    ]
    if role != "standalone":  # A Java member never has this text.
        shapes[1].discard("initial_configuration.initial_configuration: NoneType")
        shapes[0].discard("initial_configuration.initial_configuration: str")
    if role in ("read-only", "looking"):  # Without a quorum, Java forgets that it has peers.
        shapes[0] -= {it for it in shapes[0] - shapes[1] if it.startswith(("zabstate", "voting"))}
    assert shapes[0] == shapes[1]
    assert {name: it["error"] for name, it in ours.items()} == {
        name: it["error"] for name, it in javas.items()
    }


@pytest.mark.parametrize("role", ROLES[:4])
def test_mntr_has_only_javas_names_and_our_own(seen, role):
    ours, javas = (
        dict(line.split("\t") for line in each[role]["mntr"].splitlines()) for each in seen
    )
    assert all(re.fullmatch(r"zk_[\w-]+", key) for key in ours)
    # ClickHouse reads this, which Java has not had since 3.6.
    assert ours.pop("zk_followers", None) == (
        ours["zk_synced_followers"] if role == "leader" else None
    )
    # `test_metrics.py` compares those that 3.10 has added, and those that depend on the work done.
    apart = re.compile(r"ironkeeper|op_count_|ttl_node_|_per_namespace|_\d+_(ack|learner)_")
    shared = [key for key in ours if not apart.search(key)]
    assert [key for key in shared if key not in javas] == []
    assert [key for key in shared if "." in ours[key] and "." not in javas[key]] == []
    exact = "server_state peer_state znode_count watch_count ephemerals_count quorum_size"
    exact += " learners synced_followers synced_observers"
    for key in exact.split():
        assert ours.get(f"zk_{key}") == javas.get(f"zk_{key}"), key
    assert seen[0][role]["commands"]["monitor"].keys() - {"command", "error"} == {
        key[3:] for key in ours
    }


def dumps_with_local_sessions(servers, kind):
    ensemble = Ensemble(servers, [kind] * 2)
    for member in ensemble.members.values():
        with_admin(member).settings |= LOCAL_SESSIONS
    ensemble.start(1, 2)
    dumps = {}
    for member in ensemble.members.values():
        with Client(member) as client:
            text = member.four_letter_word("dump")
            assert f"\t{client.session_id:#x}\n" in text
            sets = command(member, "dump")["expiry_time_to_session_ids"].values()
            is_listed = any(client.session_id in it for it in sets)
            dumps[member.mode()] = text_shape(text), is_listed
    servers.clear()
    return dumps


def test_dump_lists_local_sessions(servers):
    ours, javas = (dumps_with_local_sessions(servers, it) for it in (Ironkeeper, JavaZooKeeper))
    assert ours == javas


def test_members_of_both_kinds_have_the_same_digests(servers):
    ensemble = Ensemble(servers, [JavaZooKeeper, Ironkeeper]).form()
    populate(ensemble[1]).close()
    ours, javas = (ensemble[sid].four_letter_word("hash") for sid in (2, 1))
    assert ours == javas != ""
