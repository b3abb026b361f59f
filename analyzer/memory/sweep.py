"""The sweep that finds every peak."""

import numpy as np

from analyzer.model.intervals import Intervals, Ints


def levels(intervals: Intervals) -> Ints:
    """The bytes live at each tick."""
    change = np.zeros(intervals.ticks + 1, dtype=np.int64)
    # Not bincount: it sums in floating point.
    np.add.at(change, intervals.start, intervals.size)
    np.subtract.at(change, intervals.end, intervals.size)
    return np.cumsum(change[:-1])


def live_rows(intervals: Intervals, tick: int) -> Ints:
    """The rows live at a tick, largest first."""
    rows = np.flatnonzero((intervals.start <= tick) & (tick < intervals.end))
    return rows[np.argsort(-intervals.size[rows], kind="stable")]
