"""The dynamic program: the cheapest choice of 1, 2, 3, ... stops along a line of candidates.

Stops are numbered from 1, and stop 0 means that nothing is chosen yet. With `below[j]` the weight up to stop `j`,

    best[k][j] = min over i < j of  best[k - 1][i] + price[j] * (below[j] - below[i])

where `i` may not skip a required stop. Prices and weights both rise, so the matrix has the Monge property and the best
`i` never falls as `j` rises. Solving a few rows therefore bounds the rows between them, and each budget takes
O(n log n). All the rows of one such round are solved in a single pass of NumPy.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analyzer.padding.arguments import Exact
from analyzer.padding.histogram import running_total

Indices = NDArray[np.intp]

_CELLS_PER_ROUND = 4096  # Below this, a round costs more in NumPy calls than in arithmetic.
_FLOAT_ERROR = 2.0**-48  # Several times what the roundings of two compared values can add up to.
_UNDERFLOW_ERROR = 2.0**-1000


class Recurrence:
    """Solves one budget after another, on demand. Prices ascend, and the last of `required` is the last stop."""

    def __init__(self, prices: Exact, weights: Exact, required: Indices) -> None:
        self._count = len(prices)
        self._required = required + 1
        self._price = np.concatenate([[0], prices - prices[0]])
        self._below = running_total(weights)
        self._ceiling = max(self._price[-1], 1) * max(self._below[-1], 1)
        self._fits_int64 = self._ceiling < 2**63
        if self._fits_int64:
            self._price, self._below = self._price.astype(np.int64), self._below.astype(np.int64)
            self._rough_price, self._rough_below = self._price, self._below
        else:
            self._rough_price = _relative(self._price, max(self._price[-1], 1))
            self._rough_below = _relative(self._below, max(self._below[-1], 1))
        stops = np.arange(self._count + 1)
        self._first_allowed = np.concatenate([[0], self._required])[self._required.searchsorted(stops)]
        self._best = self._rough_best = self._price[:1]
        self._previous_stops: list[NDArray[np.int32]] = []
        self._rounds: dict[int, list[tuple[Indices, Indices, Indices]]] = {}

    def choose(self, budget: int) -> list[int]:
        """The indices of the best candidates, ascending. The budget must cover the required ones."""
        while len(self._previous_stops) < budget:
            self._add_budget()
        chosen, stop = [], self._count
        for previous in reversed(self._previous_stops[:budget]):
            if stop:
                chosen.append(stop - 1)
                stop = previous.item(stop)
        return chosen[::-1]

    def _add_budget(self) -> None:
        # A budget of k cannot get past the k-th required stop, so the rows beyond it are left out.
        reach = int(self._required[min(len(self._previous_stops), len(self._required) - 1)])
        last_allowed = np.minimum(np.arange(-1, reach), len(self._best) - 1)
        previous = np.zeros(reach + 2, dtype=np.intp)
        previous[-1] = reach
        if len(self._best) > 1:
            self._rough_best = self._best if self._fits_int64 else _relative(self._best, self._ceiling)
            if reach not in self._rounds:
                self._rounds = {reach: _rounds(reach)}
            for rows, solved_before, solved_after in self._rounds[reach]:
                first = np.maximum(previous[solved_before], self._first_allowed[rows])
                last = np.minimum(previous[solved_after], last_allowed[rows])
                previous[rows] = self._row_minima(rows, first, last)
        previous = previous[:-1]
        self._best = self._best[previous] + self._price[: reach + 1] * (
            self._below[: reach + 1] - self._below[previous]
        )
        self._previous_stops.append(previous.astype(np.int32))

    def _row_minima(self, rows: Indices, first: Indices, last: Indices) -> Indices:
        """For each row, the leftmost best column from `first` to `last`."""
        widths = last - first + 1
        ends = widths.cumsum()
        starts = ends - widths
        columns = np.arange(ends[-1]) + (first - starts).repeat(widths)
        values = self._rough_best[columns] - self._rough_price[rows].repeat(widths) * self._rough_below[columns]
        least = np.minimum.reduceat(values, starts)
        if not self._fits_int64:
            # Floats only rule out the columns that lose by more than rounding could explain.
            least += self._rough_price[rows] * self._rough_below[rows] * _FLOAT_ERROR + _UNDERFLOW_ERROR
        contenders = (values <= least.repeat(widths)).nonzero()[0]
        if len(contenders) == len(rows):
            return np.asarray(columns[contenders])
        starts, columns = contenders.searchsorted(starts), columns[contenders]
        return np.asarray(columns[starts]) if self._fits_int64 else self._settle_exactly(rows, columns, starts)

    def _settle_exactly(self, rows: Indices, columns: Indices, starts: Indices) -> Indices:
        widths = np.diff(starts, append=len(columns))
        winners, close = columns[starts], widths > 1
        columns, widths = columns[close.repeat(widths)], widths[close]
        starts = widths.cumsum() - widths
        values = self._best[columns] - self._price[rows[close]].repeat(widths) * self._below[columns]
        minima = (values == np.minimum.reduceat(values, starts).repeat(widths)).nonzero()[0]
        winners[close] = columns[minima[minima.searchsorted(starts)]]
        return winners


def _relative(amounts: Exact, largest: int) -> NDArray[Any]:
    return (amounts / largest).astype(np.float64)


def _rounds(count: int) -> list[tuple[Indices, Indices, Indices]]:
    """Rows 1 to `count`, coarse to fine, each with its nearest neighbours from earlier rounds."""
    branching = max(2, _CELLS_PER_ROUND // count)
    strides = [1]
    while strides[-1] <= count:
        strides.append(strides[-1] * branching)
    rounds = []
    for coarse, fine in pairwise(reversed(strides)):
        rows = np.arange(fine, count + 1, fine)
        rows = rows[rows % coarse != 0]
        before = rows // coarse * coarse
        rounds.append((rows, before, np.minimum(before + coarse, count + 1)))
    return rounds
