"""Random programs get the same answers through a learner as from a standalone Java ZooKeeper."""

import pytest

from differential import deviations, program
from ensemble.agreement import agreed_tree
from harness import JavaZooKeeper


@pytest.mark.parametrize(
    ("entry", "java_leads", "first_seed"),
    [("follower", False, 3000), ("observer", False, 4000), ("follower", True, 5000)],
    ids=["follower", "observer", "follower_of_java"],
)
def test_through_a_learner(servers, plan, kind, entry, java_leads, first_seed):
    properties = program.PROPERTIES | deviations.JAVA_PROPERTIES
    reference = servers.start(JavaZooKeeper, program.CONFIG, properties)
    voters = [kind, kind, JavaZooKeeper if java_leads else kind]
    observers = [kind] if entry == "observer" else []
    ensemble = plan(voters, program.CONFIG, properties, observers=observers).form()
    subject = ensemble.in_role(entry)[0]
    program.compare(
        reference.endpoint,
        subject.endpoint,
        first_seed=first_seed,
        requests=15_000,
        standalone=False,
    )
    agreed_tree(ensemble)
