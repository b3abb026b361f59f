"""What must hold for any bytes at all. The seeded tests and the fuzzer share it."""

import json
from pathlib import Path

import analyzer

FIXTURES = Path(__file__).parents[2] / "fixtures"
SEEDS = [
    *(
        next((FIXTURES / case).rglob("*.xplane.pb"))
        for case in ("jax/padded", "jax/cached", "jax/attention", "jax/sharded")
    ),
    *(
        next((FIXTURES / "tensorflow" / case).rglob("*.xplane.pb"))
        for case in ("pipeline", "leak", "jit", "serving", "unmarked")
    ),
    *(
        FIXTURES / "tensorflow/session" / name
        for name in ("step0.runmetadata.pb", "step0.stepstats.pbtxt", "events.out.tfevents.0.host")
    ),
    *(FIXTURES / "jax/dump" / name for name in ("after_optimizations.hlo.pb", "memory.prof")),
    next((FIXTURES / "jax/padded").rglob("*.json.gz")),
    FIXTURES / "graphs/virtual_mlp/graph.pb",
]


def reports_or_refuses(path, data):
    """Returns the report, or None if the file was refused by name."""
    path.write_bytes(data)
    try:
        report = analyzer.analyze(path, predict=[64], memory="1GiB")
    except analyzer.TraceError as error:
        assert path.name in str(error), error
        return None
    figures = report.to_dict()
    json.dumps(figures, allow_nan=False)
    repr(report)
    for holder in figures["memory"] + figures["programs"]:
        assert sum(row["bytes"] for row in holder["live_at_peak"]) == (holder["peak_bytes"] or 0)
    return figures
