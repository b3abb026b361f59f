"""Sizes that the user wrote on step marks, joined to the shapes that ran in those steps."""

from collections import Counter
from dataclasses import replace

import numpy as np

from analyzer.batches.series import BATCH, Series
from analyzer.model.intervals import Ints
from analyzer.model.spans import enclosing
from analyzer.model.trace import BEFORE_TRACE, Recording, Steps


def with_annotations(recording: Recording, found: list[Series]) -> list[Series]:
    """An annotation is the logical size, so it takes the place of any other series of the same steps."""
    for steps in recording.steps:
        for axis, sizes in steps.sizes.items():
            rows = np.flatnonzero(sizes >= 0)
            marked = _marked(recording, steps, axis, rows)
            rivals = [
                (s, own)
                for s in found
                if s.axis == axis and not s.serving and (own := _runs_of(steps, rows, s)) is not None
            ]
            holding = [(s, own) for s, own in rivals if (s.sizes[own] >= marked.sizes).all()]
            if holding:
                ran, own = min(holding, key=lambda pair: (pair[0].guess, -_busy_ns(pair[0])))
                marked = _joined(marked, ran.take(own))
                rest = np.setdiff1d(np.flatnonzero(ran.time_ns != BEFORE_TRACE), own)
                found = [s for s in found if s is not ran] + ([_unmarked(ran.take(rest))] if len(rest) else [])
            elif rivals:
                marked = replace(marked, name=rivals[0][0].name)
            else:  # Runs are missing, as when the profiler stops before the last steps have run.
                unjoined = next((s for s in found if (s.name, s.axis) == (marked.name, axis)), None)
                marked = replace(marked, multiple_of=unjoined.multiple_of) if unjoined else marked
                found = [_unjoined(s) if s is unjoined else s for s in found]
            contradicted = [s for s, own in rivals if not (s.sizes[own] >= marked.sizes).all()]
            found = [marked, *(_contradicted(s) if s in contradicted else s for s in found)]
    return found


def _marked(recording: Recording, steps: Steps, axis: str, rows: Ints) -> Series:
    keyword = "batch_size" if axis == BATCH else "sequence length"
    evidence = f"The {keyword} that the program wrote on each of {len(rows):,} '{steps.name}' marks."
    evidence += f" {len(steps.number) - len(rows):,} marks had none." if len(rows) < len(steps.number) else ""
    evidence += "" if steps.numbered else " A guess: the marks have no step number, so they may not be steps."
    return Series(
        function_called(recording, steps) or steps.name,
        axis,
        steps.sizes[axis][rows],
        steps.start_ns[rows],
        "logical",
        not steps.numbered,
        evidence,
        recording,
        step_numbers=steps.number[rows] if steps.numbered else None,
        duration_ns=(steps.end_ns - steps.start_ns)[rows] if recording.framework == "tensorflow" else None,
    )


def function_called(recording: Recording, steps: Steps) -> str | None:
    """The function that took the most time inside the marks."""
    calls = [(c.name, c.start_ns, c.end_ns - c.start_ns) for c in recording.steps if c.source == "function call"]
    calls += [] if calls else [(runs.name, runs.asked_ns, runs.end_ns - runs.start_ns) for runs in recording.executions]
    busy: Counter[str] = Counter()
    for name, start_ns, duration_ns in calls:
        if (inside := enclosing(steps.start_ns, steps.end_ns, start_ns) >= 0).any():
            busy[name] += int(duration_ns[inside].sum())
    return busy.most_common(1)[0][0] if busy else None


def _runs_of(steps: Steps, rows: Ints, series: Series) -> Ints | None:
    """The series' one batch for each of these steps, if it has exactly one."""
    step = enclosing(steps.start_ns, steps.end_ns, series.time_ns)
    own = np.flatnonzero(np.isin(step, rows))
    if np.array_equal(step[own], rows):
        return own
    if len(series.sizes) != len(steps.number):
        return None
    # With asynchronous dispatch a run begins after its mark has ended. A batch is fetched before its mark begins.
    after, before = series.time_ns >= steps.start_ns, series.time_ns <= steps.end_ns
    in_order = after.all() if series.size_kind == "physical" else before.all()
    return rows if in_order else None


def _busy_ns(series: Series) -> int:
    return 0 if series.duration_ns is None else int(series.duration_ns.sum())


def _joined(marked: Series, ran: Series) -> Series:
    # Shapes that equal the marks, or one shape that holds them all, need no other proof of being the batch axis.
    trusted = not ran.guess or np.array_equal(ran.sizes, marked.sizes) or len(set(ran.sizes.tolist())) == 1
    padded = trusted and ran.size_kind == "physical"
    return replace(
        marked,
        name=ran.name,
        padded=ran.sizes if padded else None,
        multiple_of=ran.multiple_of,
        duration_ns=marked.duration_ns if ran.duration_ns is None else ran.duration_ns,
        evidence=marked.evidence + (" The padded sizes are those of the programs that ran." if padded else ""),
    )


def _unmarked(series: Series) -> Series:
    return replace(
        series, name=f"{series.name} (outside the marks)", evidence="Runs outside the marked steps. " + series.evidence
    )


def _unjoined(series: Series) -> Series:
    reason = " Its batches could not be paired one to one with the marked steps."
    return replace(series, name=f"{series.name} (apart from its marks)", evidence=series.evidence + reason)


def _contradicted(series: Series) -> Series:
    reason = " A guess: it is smaller than the size on the step's mark, so it may be a microbatch or another axis."
    return replace(series, guess=True, evidence=series.evidence + reason)
