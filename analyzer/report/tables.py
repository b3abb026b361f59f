"""The report's tables as flat rows, for DataFrames and CSV. Units are in the column names."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from analyzer.display.names import array_name
from analyzer.display.safe import spreadsheet_cell
from analyzer.model.errors import UsageError
from analyzer.report.sections import Json

if TYPE_CHECKING:
    import pandas as pd

_POOL = ("host", "device", "allocator")
TENSOR_COLUMNS = ("name", "bytes", "kind", "op", "dtype", "shape", "source", "padding_bytes")


class _Table(NamedTuple):
    columns: tuple[str, ...]
    rows: Callable[[Json], Iterator[Json]]


def _tensors(report: Json) -> Iterator[Json]:
    for pool in report["memory"]:
        yield from (
            {"host": pool["host"], "holder": pool["device"], "basis": pool["basis"]} | row
            for row in pool["live_at_peak"]
        )
    for program in report["programs"]:
        holder = {"host": program["host"], "holder": f"{program['name']}({program['id']})", "basis": program["basis"]}
        yield from (holder | row for row in program["live_at_peak"])


def _steps(report: Json) -> Iterator[Json]:
    for pool in report["memory"]:
        keys = ("start_ns", "end_ns", "peak_bytes", "end_bytes")
        for row, step in enumerate(pool["steps"]["number"] if pool["steps"] else ()):
            yield {key: pool[key] for key in _POOL} | {"step": step} | {key: pool["steps"][key][row] for key in keys}


def _batches(report: Json) -> Iterator[Json]:
    for series in report["batches"]:
        padded = series["padded_sizes"] or [None] * len(series["sizes"])
        for number, (size, padded_size) in enumerate(zip(series["sizes"], padded, strict=True)):
            yield series | {"batch": number, "size": size, "padded_size": padded_size}


TABLES = {
    "memory": _Table(
        (
            *_POOL,
            "basis",
            "peak_bytes",
            "lower_bound",
            "peak_time_ns",
            "peak_step",
            "baseline_bytes",
            "reserved_bytes",
            "lifetime_peak_bytes",
            "capacity_bytes",
            "headroom_bytes",
        ),
        lambda report: iter(report["memory"]),
    ),
    "tensors": _Table(("host", "holder", "basis", *TENSOR_COLUMNS), _tensors),
    "steps": _Table((*_POOL, "step", "start_ns", "end_ns", "peak_bytes", "end_bytes"), _steps),
    "programs": _Table(
        (
            "host",
            "name",
            "id",
            "runs",
            "peak_bytes",
            "total_bytes",
            "argument_bytes",
            "output_bytes",
            "alias_bytes",
            "temp_bytes",
        ),
        lambda report: iter(report["programs"]),
    ),
    "parameters": _Table(
        (
            "program",
            "id",
            "name",
            "dtype",
            "global_shape",
            "shard_shape",
            "sharding",
            "copies",
            "bytes_per_device",
            "donated",
        ),
        lambda report: (
            {"program": p["name"], "id": p["id"]} | row for p in report["programs"] for row in p["parameters"]
        ),
    ),
    "batches": _Table(("name", "axis", "batch", "size", "padded_size", "size_kind", "guess"), _batches),
    "padding": _Table(
        ("series", "axis", "sizes", "multiple_of", "wasted_examples", "waste_share"),
        lambda report: (plan | {"wasted_examples": plan["wasted"]} for plan in report["padding"]),
    ),
    "forecast": _Table(
        (
            "name",
            "axis",
            "basis",
            "device",
            "size",
            "peak_bytes",
            "low_bytes",
            "high_bytes",
            "required_bytes",
            "confident",
        ),
        lambda report: (f | point for f in report["forecast"] for point in f["points"] or f["curve"]),
    ),
    "findings": _Table(("code", "title", "evidence", "advice"), lambda report: iter(report["findings"])),
    "notices": _Table(("code", "message"), lambda report: iter(report["notices"])),
}


def table_rows(report: Json, name: str) -> tuple[Sequence[str], list[list[Any]]]:
    if name not in TABLES:
        raise UsageError(f"there is no table {name!r}; choose one of {', '.join(TABLES)}")
    columns, rows = TABLES[name]
    return columns, [[row[column] for column in columns] for row in rows(report)]


def to_csv(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([spreadsheet_cell(array_name(None, v) if isinstance(v, list) else v) for v in row] for row in rows)
    return out.getvalue()


def to_frame(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> "pd.DataFrame":
    """Whole numbers with gaps stay whole: pandas would make them floats, and lose the last digits."""
    import pandas as pd

    frame = pd.DataFrame(
        [[tuple(v) if isinstance(v, list) else v for v in row] for row in rows], columns=list(columns), dtype=object
    )
    return frame.convert_dtypes()
