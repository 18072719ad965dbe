"""Which members make a quorum: groups, weights, and members without a database."""

from contextlib import suppress

from ensemble.agreement import agreed_tree, assert_replicates
from ensemble.churn import Churn
from harness import holds_for, wait_until

# Several times what an election takes.
ELECTION_SECONDS = 1.5


def assert_no_quorum(ensemble):
    def all_answer():
        with suppress(ConnectionError, TimeoutError):
            return all(each.four_letter_word("ruok", 2) for each in ensemble.up().values())

    wait_until(all_answer, "the members have started")
    wait_until(ensemble.nobody_serves, "nobody serves")
    assert holds_for(ELECTION_SECONDS, ensemble.nobody_serves)


def test_a_quorum_is_a_majority_of_groups(plan, kind, mix):
    groups = {"group.1": "1:2:3", "group.2": "4", "group.3": "5"}
    ensemble = plan([kind, kind, kind, mix.learner, mix.leader], groups)
    assert ensemble.start(4, 5) == 5
    assert_replicates(ensemble)
    ensemble.start(1, 2, 3)
    ensemble.kill(4)
    assert_replicates(ensemble)
    ensemble.kill(5)
    assert_no_quorum(ensemble)


def test_a_quorum_is_more_than_half_of_the_weight(plan, kind):
    weights = {"group.1": "1:2:3:4", "weight.1": 2, "weight.4": 0}
    ensemble = plan([kind] * 4, weights)
    ensemble.launch(2, 3, 4)
    assert_no_quorum(ensemble)
    assert ensemble.start(1) == 3, "a member of weight 0 never leads"
    ensemble.kill(2, 4)
    assert_replicates(ensemble)


def test_without_autocreate_a_wiped_member_has_no_vote_until_it_has_a_snapshot(plan, mix):
    ensemble = plan(mix, {"db.autocreate": "false", "dataLogDir": None})
    markers = [server.data_dir / "initialize" for server in ensemble.members.values()]
    for marker in markers:
        marker.touch()
    ensemble.form()
    assert not any(marker.exists() for marker in markers)

    # Were 1 to vote, it and 2 would go on without these writes.
    ensemble.kill(2)
    Churn(ensemble[3]).run(20)
    tree = agreed_tree(ensemble)
    ensemble.kill(1, 3)
    ensemble[1].wipe()
    ensemble.launch(1, 2)
    assert_no_quorum(ensemble)

    assert ensemble.start(3) == 3
    assert ensemble[1].catch_ups()[-1] == "SNAP"
    assert agreed_tree(ensemble) == tree
    ensemble.kill(3)
    assert_replicates(ensemble)
