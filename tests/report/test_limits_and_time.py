"""Plans that know memory and time."""

import itertools

import pytest

import analyzer
from tests.builders import Profile, hlo


def timed_run(tmp_path, duration_us, compile_us=50_000):
    """Five runs at each of six sizes. Each size compiles first, and its first run is slow."""
    profile, now = Profile(), 0
    for size in SIZES:
        profile.program(size, hlo(x=(size, 250)))
        profile.event("backend_compile_and_load", now, compile_us * 1000)
        now += compile_us * 1000 + 10
        for run in range(5):
            length = duration_us(size, run) * 1000 * (30 if run == 0 else 1)
            profile.event("result", now, length, hlo_module="jit_step", program_id=size, run_id=100 * size + run)
            now += length + 10
    return profile.save(tmp_path)


SIZES = (10, 20, 30, 50, 80, 130)


@pytest.mark.parametrize("total_steps", [10, 3000, 10**7])
def test_the_time_objective_finds_the_fastest_of_all_lists(tmp_path, total_steps):
    path = timed_run(tmp_path, lambda size, _: 100 + 3 * size)
    (plan,) = analyzer.analyze(path, objective="time", total_steps=total_steps).to_dict()["padding"]

    def seconds(chosen):
        padded = [min(c for c in chosen if c >= size) for size in SIZES]
        return 0.05 * len(chosen) + total_steps * sum(100 + 3 * size for size in padded) / len(SIZES) / 1e6

    best = min(seconds((*chosen, 130)) for count in range(6) for chosen in itertools.combinations(SIZES[:-1], count))
    assert seconds(plan["sizes"]) == pytest.approx(best) == plan["time"]["planned_seconds"]
    assert plan["time"]["saved_seconds"] == pytest.approx(seconds(SIZES) - best, abs=1e-9)


def test_noisy_timings_fall_back_to_counting_examples(tmp_path):
    path = timed_run(tmp_path, lambda size, _: 100 + size * 7919 % 97)
    report = analyzer.analyze(path, objective="time", total_steps=1000).to_dict()
    assert (report["padding"][0]["time"], report["padding"][0]["cost"]) == (None, "linear")
    assert "timing_unusable" in [notice["code"] for notice in report["notices"]]


def test_no_size_exceeds_the_limit_and_larger_batches_are_split(tmp_path):
    # An example is 1,000 bytes, and the result is 4.
    (plan,) = analyzer.analyze(timed_run(tmp_path, lambda *_: 1), memory=60_004).to_dict()["padding"]
    assert plan["memory"] == {"limit_bytes": 60_004, "largest_size": 60, "batches_over": 10, "microbatch_size": 44}
    assert [peak["peak_bytes"] for peak in plan["peaks"]] == [1000 * size + 4 for size in plan["sizes"]]
    assert max(plan["sizes"]) == 44
    assert plan["examples"] == 5 * sum(SIZES)


def test_a_limit_that_nothing_fits_gives_no_plan(tmp_path):
    report = analyzer.analyze(timed_run(tmp_path, lambda *_: 1), memory=900).to_dict()
    assert (report["padding"], report["forecast"][0]["fit"]["size"]) == ([], 0)
    assert report["forecast"][0]["fit"]["dominant"][0]["name"] == "x"


def test_a_serving_plan_keeps_the_servers_limit(fixtures, truth):
    for plan, padded in zip(
        analyzer.analyze(fixtures / "tensorflow/serving").to_dict()["padding"],
        truth("tensorflow/serving")["padded_sizes"].values(),
        strict=True,
    ):
        assert plan["sizes"][-1] == max(padded)
