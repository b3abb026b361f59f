"""Time `trace-analyzer report --format json` beside its peers, as whole processes, in alternation.

python benchmarks/large_traces.py [FOLDER]    (recordings are made once, and kept there)
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
ROUNDS = 5
XPROF = """
import sys
from xprof.convert import raw_to_tool_data
data, _ = raw_to_tool_data.xspace_to_tool_data([sys.argv[1]], "memory_profile", {})
assert data
"""
TIMELINE = """
import sys
from tensorflow.core.protobuf.config_pb2 import RunMetadata
from tensorflow.python.client.timeline import Timeline
Timeline(RunMetadata.FromString(open(sys.argv[1], "rb").read()).step_stats).analyze_step_stats(show_memory=True)
"""
# Installed packages come compiled, so a checkout must be allowed to cache its bytecode too.
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}


def measure(command):
    """Seconds and peak RSS in MiB of one process."""
    began = time.perf_counter()
    process = subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - began, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def ours(trace, sizes):
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.json")
        figures = measure([sys.executable, "-m", "analyzer", "report", trace, "--format", "json", "-o", report])
        series = json.loads(report.read_text())["batches"][0]
    if series["sizes"] != sizes or series["padded_sizes"] not in (None, sizes):
        sys.exit(f"{trace}: not every step was found")
    return figures


def peer(script, trace):
    with tempfile.TemporaryDirectory() as scratch:  # XProf caches beside its input.
        return measure([sys.executable, "-c", script, shutil.copy(trace, scratch)])


def medians(figures):
    return [statistics.median(column) for column in zip(*figures, strict=True)]


def recorded(folder, *arguments):
    if not (folder / "sizes.json").exists():
        subprocess.run([sys.executable, *map(str, arguments), folder], check=True)
    return next(folder.rglob("*.pb")), json.loads((folder / "sizes.json").read_text())


def main(root):
    print("| Trace | MB | Ours: s | MiB | Peer | s | MiB | Times as fast | Share of its RSS |\n|" + "---|" * 9)
    for kind, name, script in (
        ("jax", "XProf", XPROF),
        ("allocator", "XProf", XPROF),
        ("stepstats", "Timeline", TIMELINE),
    ):
        trace, sizes = recorded(root / kind, HERE / "record_large.py", kind)
        ours(trace, sizes)  # Warms the file cache for both.
        rounds = [(ours(trace, sizes), peer(script, trace)) for _ in range(3 if kind == "stepstats" else ROUNDS)]
        (seconds, rss), (peer_seconds, peer_rss) = (medians(side) for side in zip(*rounds, strict=True))
        print(
            f"| {kind} | {trace.stat().st_size / 1e6:.0f} | {seconds:.2f} | {rss:.0f} | {name} | {peer_seconds:.1f} | "
            f"{peer_rss:.0f} | {peer_seconds / seconds:.1f} | {rss / peer_rss:.0%} |",
            flush=True,
        )
    print("\n| Copies of the jax trace | MB | s | MiB |\n|---|---|---|---|")
    for copies in (1, 10, 18):
        arguments = (HERE / "repeat_trace.py", root / "jax", copies)
        trace, sizes = recorded(root / f"jax_x{copies}" if copies > 1 else root / "jax", *arguments)
        seconds, rss = medians([ours(trace, sizes) for _ in range(3)])
        print(f"| {copies} | {trace.stat().st_size / 1e6:.0f} | {seconds:.2f} | {rss:.0f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else ".bench"))
