"""Time the padding optimizer against jax_privacy's, and as the number of distinct sizes grows.

pip install jax_privacy   # Without it, the comparison is skipped.
python benchmarks/padding_speed.py
"""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from analyzer.padding import optimal_physical_batch_sizes, plan_padding

COMPARED_SIZES, COMPARED_BUDGET = 2_000, 16
GROWING_SIZES, GROWING_BUDGET = (1_000, 10_000, 100_000), 64


def distinct_sizes(count: int) -> list[int]:
    """Each size occurs once, since only then do the two functions solve the same problem."""
    return (np.random.default_rng(0).choice(10 * count, count, replace=False) + 1).tolist()


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def wasted(sizes: list[int], chosen: set[int]) -> int:
    return sum(min(c for c in chosen if c >= size) - size for size in sizes)


def compare() -> None:
    try:
        from jax_privacy.experimental import compilation_utils
    except ImportError:
        print("jax_privacy is not installed, so there is no comparison.")
        return
    sizes = distinct_sizes(COMPARED_SIZES)
    their_seconds, theirs = timed(compilation_utils.optimal_physical_batch_sizes, sizes, COMPARED_BUDGET)
    runs = [timed(optimal_physical_batch_sizes, sizes, COMPARED_BUDGET) for _ in range(9)]
    seconds = float(np.median([run_seconds for run_seconds, _ in runs]))
    print(f"{COMPARED_SIZES:,} distinct sizes, budget {COMPARED_BUDGET}")
    print(f"  jax_privacy     {their_seconds:9.4f} s (one run)      waste {wasted(sizes, theirs):,}")
    print(f"  trace-analyzer  {seconds:9.4f} s (median of {len(runs)})  waste {wasted(sizes, runs[0][1]):,}")
    print(f"  ratio           {their_seconds / seconds:9,.0f}")


def measure(case: str, count: int) -> tuple[float, float]:
    """Seconds, and the peak RSS of the whole process in MB."""
    sizes = distinct_sizes(count)
    if case == "sizes only":
        seconds, _ = timed(optimal_physical_batch_sizes, sizes, GROWING_BUDGET)
    elif case == "whole plan":
        seconds, _ = timed(plan_padding, sizes, GROWING_BUDGET)
    else:
        weights = np.random.default_rng(1).random(count)
        seconds, _ = timed(lambda: plan_padding(sizes, GROWING_BUDGET, weights=weights))
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def growth() -> None:
    print(f"Budget {GROWING_BUDGET}, each run once in a fresh process")
    for case in ("sizes only", "whole plan", "fractional weights"):
        for count in GROWING_SIZES:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, megabytes = pool.apply(measure, (case, count))
            print(f"  {case:18} {count:7,} distinct sizes {seconds:7.3f} s {megabytes:5.0f} MB")


if __name__ == "__main__":
    growth()  # First, because a child's peak RSS starts at its parent's, which importing JAX would raise.
    compare()
