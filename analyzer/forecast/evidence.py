"""Forecasts from programs compiled at several sizes, and from steps measured at several sizes."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from analyzer.forecast.laws import DEGREE, Law, Laws, Point, Sample
from analyzer.forecast.scaling import Forecast, Margins, Row, Seen, Subject
from analyzer.memory.attribution import REMAINDER, RESERVED
from analyzer.memory.timeline import StepLevels
from analyzer.model.intervals import BASELINE, Ints, Owner, Pool
from analyzer.model.program import Placed, Program

# docs/benchmarks.md has the errors that these must cover.
_COMPILED = Margins(below=0.10, above=0.11, square_above=0.45)
_MEASURED = Margins(below=0.22, above=0.14, square_above=0.14)
_WITNESSES = 3


def _ranked(points: Sequence[Point]) -> list[Point]:
    """The largest first, as the reference, and then the largest of other sizes as witnesses."""
    ranked = sorted({point for point in points if min(point) > 0}, key=lambda point: (-point[0] * point[1], point))
    others = sorted(ranked[1:], key=lambda point: point[0] == ranked[0][0])
    return ranked[:1] + others[:_WITNESSES] if len({size for size, _ in ranked}) > 1 else []


def from_programs(subject: Subject, programs: Sequence[Program], points: Sequence[Point]) -> Forecast | None:
    compiled = {point: (program, program.main) for point, program in zip(points, programs, strict=True) if program.main}
    ranked = _ranked(list(compiled))
    if not ranked:
        return None
    other = max(other for _, other in compiled)
    placements = [compiled[point][0].placement() for point in ranked]
    samples = [
        Sample(point, ((b.owner, b.size) for b in p.buffers)) for point, p in zip(ranked, placements, strict=True)
    ]
    laws, placement = Laws(samples[0], samples[1:], other), placements[0]
    by_allocation: dict[int, list[Placed]] = defaultdict(list)
    for buffer in placement.buffers:
        by_allocation[buffer.allocation].append(buffer)
    rows: list[Row] = []
    for allocation, buffers in by_allocation.items():
        if allocation not in placement.static_sizes:
            rows += [Row(b.owner, laws.of(b.owner, b.size), b.start, b.end) for b in buffers]
            continue
        # The allocation is as large as its last buffer. Which temporaries borrow it before depends on the size.
        buffers.sort(key=lambda buffer: buffer.start)
        first, last = buffers[0], buffers[-1]
        donated = first.owner.op == "parameter"
        vacant = (first.end if donated else 0, last.start) if first.owner.kind != "constant" else (0, 0)
        owner = first.owner if donated else last.owner
        rows.append(Row(owner, laws.of(owner, placement.static_sizes[allocation]), 0, placement.length, True, vacant))
        rows += [
            Row(b.owner._replace(kind="temporary"), laws.of(b.owner, b.size), b.start, b.end)
            for b in buffers[donated:-1]
        ]
    seen, packing = [], [1.0]
    for (size, held), (_, space) in compiled.items():
        peak = int(space.intervals.levels().max())
        seen += [Seen(size, peak, peak, space.total_bytes)] if held == other else []
        if (size, held) == ranked[0]:
            packing.append(space.temp_bytes / max(1, peak - (space.total_bytes - space.temp_bytes)))
    return Forecast(
        subject, rows, placement.length, seen, max(size for size, _ in compiled), _COMPILED, min(max(packing), 1.5)
    )


def from_steps(
    subject: Subject, pool: Pool, levels: Ints, steps: StepLevels, points: dict[int, Point]
) -> Forecast | None:
    """`points` has the size of each step that has one, by the step's index."""
    by_point: dict[Point, list[int]] = defaultdict(list)
    for step, point in points.items():
        by_point[point].append(step)
    ranked = _ranked(list(by_point))
    if not ranked:
        return None
    other = max(other for _, other in by_point)
    table = pool.intervals
    worst = [max(by_point[point], key=lambda step: steps.peak_bytes[step]) for point in ranked]
    spans = [(int(steps.first_tick[step]), int(steps.last_tick[step]) + 1) for step in worst]
    present = [np.flatnonzero((table.start < end) & (table.end > start) & (table.size > 0)) for start, end in spans]
    buffers = [
        list(zip([table.owners[o] for o in table.owner[own].tolist()], table.size[own].tolist(), strict=True))
        for own in present
    ]
    reference, *witnesses = (Sample(point, own) for point, own in zip(ranked, buffers, strict=True))
    laws = Laws(reference, witnesses, other)
    (first, last), own = spans[0], present[0]
    starts, ends = (np.clip(edge[own], first, last) - first for edge in (table.start, table.end))
    rows = [
        _fixed(owner, size, start, end)
        if owner == BASELINE
        else Row(owner, laws.of(owner, size), start, end, owner.kind in ("variable", "constant"))
        for (owner, size), start, end in zip(buffers[0], starts.tolist(), ends.tolist(), strict=True)
    ]
    tick = first + int(levels[first:last].argmax())
    reserved = 0 if pool.reserved is None else int(pool.reserved[tick])
    unexplained = int(levels[tick]) - reserved - int(table.size[table.live_rows(tick)].sum())
    # A runtime reserves room for a program's temporaries, which grow. Nothing tells how, so they are taken to be linear.
    for owner, size in ((RESERVED, reserved), (REMAINDER, max(unexplained, 0))):
        rows.append(Row(owner, Law(np.eye(DEGREE + 1)[1] * size / ranked[0][0], False), 0, last - first))
    peaks = {size: steps.peak_bytes[own] for (size, held), own in by_point.items() if held == other and size > 0}
    seen = [Seen(size, int(own.max()), int(own.min()), int(own.max())) for size, own in peaks.items()]
    return Forecast(subject, rows, last - first, seen, max(size for size, _ in by_point), _MEASURED)


def _fixed(owner: Owner, size: int, start: int, end: int) -> Row:
    return Row(owner, Law(np.eye(DEGREE + 1)[0] * size, True), start, end, True)
