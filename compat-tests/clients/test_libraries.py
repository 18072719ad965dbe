"""The Java, Go and C clients."""

import pytest

from clients.libraries import SCENARIOS, run_scenarios, run_through_outage


@pytest.mark.parametrize(
    ("language", "scenario"),
    [(language, scenario) for language in SCENARIOS for scenario in SCENARIOS[language]],
)
def test_scenario(access, root, language, scenario):
    run_scenarios(language, access, scenario, root)


@pytest.mark.parametrize("language", SCENARIOS)
def test_session_ephemerals_and_watches_survive(access, relay, outage, root, language):
    run_through_outage(language, access.through(relay.port), root, outage)
