"""Curator, on a member that survives, notices no change of the ensemble's leader."""

import pytest

from apps.processes import Driver, java
from ensemble.leader_changes import WAYS, leader_replaced
from harness import wait_until


@pytest.mark.ours_only
def test_no_connection_state_is_reported_and_a_latch_keeps_its_leader(ensemble, tmp_path):
    ensemble.settle()
    with Driver(java("curator", "Witness"), tmp_path / "curator.log") as witness:
        witness.call("join", ensemble[1].address, "first")
        wait_until(lambda: "first leads" in witness.call("reports"), "the latch has a leader")
        witness.call("join", ensemble[2].address, "second")
        for way in WAYS * 2:
            with leader_replaced(ensemble, way):
                witness.call("write")
            witness.call("write")
        assert witness.call("reports") == ["first CONNECTED", "first leads", "second CONNECTED"]
