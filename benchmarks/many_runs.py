"""Measure `trace-analyzer runs` on many small runs, as whole processes.

python benchmarks/many_runs.py [--runs 1000]   # Linux or macOS, on a quiet machine with two cores or more.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

FIXTURES = Path(__file__).parent.parent / "fixtures"
CASES = ("tensorflow/leak", "tensorflow/serving", "tensorflow/unmarked", "jax/padded", "jax/sharded")
LEAST_SPEEDUP, MOST_MEMORY_RATIO, MOST_SECOND_CALL_SHARE = 1.6, 1.2, 0.05

# The caller reports its own peak, since the figure that its parent can get includes its workers.
CALLER = """
import atexit, resource, sys
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss))
from analyzer.cli import main
main()
"""


class Call(NamedTuple):
    seconds: float
    caller_mib: float


def make_runs(root: Path, count: int) -> Path:
    profiles = [next((FIXTURES / case).rglob("*.xplane.pb")) for case in CASES]
    for number in range(count):
        capture = root / f"trial{number:04}/plugins/profile/2026_01_01_00_00_00"
        capture.mkdir(parents=True)
        shutil.copy(profiles[number % len(profiles)], capture)
    return root


def call(root: Path, site: Path, jobs: int, analysed: int) -> Call:
    line = [sys.executable, "-c", CALLER, "runs", str(root), "-o", str(site), "--jobs", str(jobs)]
    start = time.perf_counter()
    done = subprocess.run(line, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode or f" {analysed:,} analysed now" not in done.stdout:
        sys.exit(f"the call did not analyse {analysed:,} runs:\n{done.stdout}{done.stderr}")
    return Call(seconds, int(done.stdout.split()[-1]) / (2**20 if sys.platform == "darwin" else 2**10))


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    count = parser.parse_args().runs
    tenth = max(count // 10, 1)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # An installed package has its bytecode, so a first call compiles it, whatever the environment says.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        call(make_runs(folder / "first", len(CASES)), folder / "first_site", 1, len(CASES))
        few = call(make_runs(folder / "few", tenth), folder / "few_site", 2, tenth)
        root = make_runs(folder / "many", count)
        one, two = (call(root, folder / f"site{jobs}", jobs, count) for jobs in (1, 2))
        again = statistics.median(call(root, folder / "site2", 2, 0).seconds for _ in range(3))
    speedup, memory_ratio, share = one.seconds / two.seconds, two.caller_mib / few.caller_mib, again / two.seconds
    print(
        f"{count:,} runs: one worker {one.seconds:.1f} s, two workers {two.seconds:.1f} s: {speedup:.2f} times as fast "
        f"(target {LEAST_SPEEDUP}: {verdict(speedup >= LEAST_SPEEDUP)})\n"
        f"The caller's peak RSS: {few.caller_mib:.1f} MiB at {tenth:,} runs, {two.caller_mib:.1f} MiB at {count:,}: "
        f"{memory_ratio:.2f} times (flat, as under {MOST_MEMORY_RATIO}: {verdict(memory_ratio < MOST_MEMORY_RATIO)})\n"
        f"An unchanged second call: {again:.2f} s, {share:.1%} of the first with two workers "
        f"(target under {MOST_SECOND_CALL_SHARE:.0%}: {verdict(share < MOST_SECOND_CALL_SHARE)})"
    )


if __name__ == "__main__":
    main()
