from itertools import cycle

import pytest

from treadle.support.timing import Policy, distribution, measure, readable


@pytest.mark.parametrize(
    ("times", "policy", "count", "reason"),
    [
        ([10], Policy(time=0), 10, "stable"),
        ([10], Policy(time=255), 26, "stable"),
        ([10], Policy(time=0, stable_ppm=0), 10, "minimum_reached"),
        ([10], Policy(max_batches=40), 40, "max_batch_count"),
        ([10], Policy(batches=50, max_batches=40), 50, "max_batch_count"),
        ([10, 10, 10, 10, 30], Policy(time=0), 50, "minimum_reached"),
    ],
)
def test_a_run_stops_as_its_policy_says(times, policy, count, reason):
    timing = measure(cycle(times).__next__, policy)
    assert (len(timing.times), timing.stop_reason) == (count, reason)


def test_warm_up_is_left_out():
    timing = measure(iter([900, 900, 1, 2]).__next__, Policy(2, 0, 1, 1000, stable_ppm=0))
    assert (timing.warmup, timing.times) == ([900, 900], [1, 2])


def test_percentiles_are_nearest_rank():
    assert distribution(range(20, 201, 20), per=2) == {
        "count": 10,
        "total": 550,
        "min": 10,
        "max": 100,
        "mean": 55,
        "p50": 50,
        "p90": 90,
        "p90_to_p50_delta_ppm": 800_000,
    }


def test_times_are_readable():
    times = [12, 999.7, 1234, 56_700_000, 2e9, 4e12]
    assert list(map(readable, times)) == ["12 ns", "1 us", "1.23 us", "56.7 ms", "2 s", "4000 s"]
