"""Random programs get the same answers through a learner as from a standalone Java ZooKeeper."""

import pytest

from differential import deviations, program
from ensemble.agreement import agreed_tree
from harness import JavaZooKeeper, wait_until


@pytest.mark.parametrize(
    ("entry", "java_leads", "first_seed"),
    [
        pytest.param("follower", False, 3000, id="follower", marks=pytest.mark.long),
        pytest.param("observer", False, 4000, id="observer", marks=pytest.mark.long),
        pytest.param("follower", True, 5000, id="follower_of_java"),
    ],
)
def test_through_a_learner(servers, plan, kind, entry, java_leads, first_seed):
    properties = program.PROPERTIES | deviations.JAVA_PROPERTIES
    reference = servers.start(JavaZooKeeper, program.CONFIG, properties)
    # A Java follower checks every txn that our leader makes, and its digest.
    voters = [kind, kind, JavaZooKeeper] if java_leads else [kind, JavaZooKeeper, kind]
    observers = [kind] if entry == "observer" else []
    ensemble = plan(voters, program.CONFIG, properties, observers=observers).form()
    subject = ensemble.in_role(entry)[0]

    # A Java leader checks ACLs and quotas against what it has applied, and a follower can be ahead.
    def await_leader():
        applied = int(subject.srvr()["Zxid"], 16)
        wait_until(lambda: int(ensemble[3].srvr()["Zxid"], 16) >= applied, "the leader applies it")

    program.compare(
        reference.endpoint,
        subject.endpoint,
        first_seed=first_seed,
        requests=15_000,
        standalone=False,
        await_leader=await_leader if java_leads else None,
        logs_resumptions=not isinstance(ensemble[3], JavaZooKeeper),
    )
    # For some of these programs a Java leader sends digests that its own tree does not have.
    agreed_tree(ensemble, digests=not isinstance(ensemble[3], JavaZooKeeper))
