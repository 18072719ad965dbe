import pytest

from faults.plateau import DISK, HANDLES, MEMORY

SECONDS = range(1800)

HEALTHY = {
    MEMORY: [min(20 + second / 10, 60) + second % 7 for second in SECONDS],
    DISK: [20 + second % 97 / 6 for second in SECONDS],
    HANDLES: [40 + second % 5 + 50 * (second % 300 == 0) for second in SECONDS],
}


@pytest.mark.parametrize(
    ("gauge", "leak_per_minute"),
    [(MEMORY, 0.5), (DISK, 1.5), (HANDLES, 0.5)],
    ids=["memory", "disk", "handles"],
)
def test_warming_up_and_noise_are_flat_and_a_slow_leak_is_not(gauge, leak_per_minute):
    samples = HEALTHY[gauge]
    assert gauge.is_flat(samples)
    leaking = [sample + leak_per_minute * second / 60 for second, sample in enumerate(samples)]
    assert not gauge.is_flat(leaking)
