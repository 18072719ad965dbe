"""The nodes below /keeper, and the words that ClickHouse reads."""

import re

from ensemble.client import Client, create
from harness import Ensemble, Ironkeeper
from keeper.client import ALL_FLAGS, FLAGS, keeper_client
from wire.codes import Err, Op
from wire.messages import FAILED_OP, request

WORDS = "ruok,isro,mntr,srvr,dirs,lgif,ftfl,apiv"


def get(path):
    return request(Op.GET_DATA, path, False)


def label_of_a_failed_read(client):
    return client.do(Op.MULTI_READ, get("/missing"))[0].op


def test_the_nodes_answer_and_are_in_no_tree(servers):
    server = servers.start(Ironkeeper, properties={"jute.maxbuffer": 3_000_000})
    with Client(server) as client:
        names = ["feature_flags", "api_version", "max_request_size"]
        replies = client.run(*(get(f"/keeper/{name}") for name in names))
        assert [it.fields[0] for it in replies] == [ALL_FLAGS, b"2", b"3000000"]
        assert client.do(Op.EXISTS, FLAGS, False)[0].data_length == 2
        assert client.do(Op.GET_CHILDREN, "/", False) == (["zookeeper"],)
        assert client.do(Op.GET_ALL_CHILDREN_NUMBER, "/") == (3,)
        for path in ["/keeper", "/keeper/availability_zone"]:
            assert client.error_of(get(path)) == Err.NO_NODE


def test_only_a_connection_that_has_read_the_flags_gets_keepers_forms(follower):
    with Client(follower) as client:
        assert label_of_a_failed_read(client) == FAILED_OP
        assert client.ask(Op.MULTI_READ, request(Op.EXISTS, "/", False)).err == Err.MARSHALLING
        assert client.error_of(get("/keeper/config")) == Err.NO_NODE
        client.run(get("/keeper/api_version"))
        assert label_of_a_failed_read(client) == Op.GET_DATA
        config = client.run(get("/keeper/config"))[0].fields[0].decode()
        assert re.fullmatch(r"(server\.(\d)=127\.0\.0\.\2:\d+;participant;1\n){3}", f"{config}\n")


def test_a_real_keeper_node_wins(servers):
    server = servers.start(Ironkeeper)
    with Client(server) as client:
        client.run(create("/keeper"))
        assert client.error_of(get(FLAGS)) == Err.NO_NODE
        client.run(create(FLAGS, b"\xc0"))
        assert client.run(get(FLAGS))[0].fields[0] == b"\xc0"
        assert label_of_a_failed_read(client) == FAILED_OP
    with keeper_client(server, b"\xc0") as clickhouse:
        assert label_of_a_failed_read(clickhouse) == Op.GET_DATA


def pairs(server, word, separator="\t"):
    return dict(line.split(separator) for line in server.four_letter_word(word).splitlines())


def test_the_words_have_what_zookeeper_info_reads(servers):
    ensemble = Ensemble(servers, [Ironkeeper] * 3, {"4lw.commands.whitelist": WORDS}).form()
    leader = ensemble.settle()[3]
    with keeper_client(leader) as client:
        zxid = client.run(create("/a"))[0].zxid
    assert leader.four_letter_word("apiv") == "2"
    flags = pairs(leader, "ftfl")
    assert "".join(flags.values()) == "111111111111001" and flags["remove_recursive"] == "1"
    log = {name: int(value) for name, value in pairs(leader, "lgif").items()}
    assert log["last_log_idx"] == log["last_committed_log_idx"] == zxid > log["first_log_idx"]
    assert log["last_log_term"] == zxid >> 32
    sizes = pairs(leader, "dirs", ": ")
    assert int(sizes["log_dir_size"]) > 0 and sizes["snapshot_dir_size"] == sizes["datadir_size"]
    assert [it.mntr().get("zk_followers") for it in ensemble.members.values()] == [None, None, "2"]
    assert leader.mntr()["zk_avg_latency"].isdigit()


def test_the_average_latency_keeps_its_fraction_unless_lgif_is_named(follower):
    assert "." in follower.mntr()["zk_avg_latency"]
