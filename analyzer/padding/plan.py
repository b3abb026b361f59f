"""A padding plan, with the figures that justify it."""

from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any

from analyzer.display.units import format_share
from analyzer.model.notice import Notice
from analyzer.padding.arguments import brief
from analyzer.padding.exports import export_sizes
from analyzer.padding.holdout import Holdout

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class CurvePoint:
    compilations: int
    wasted: float
    waste_share: float | None


@dataclass(frozen=True)
class Baseline:
    name: str
    compilations: int
    sizes: list[int]
    wasted: float
    waste_share: float | None
    unheld_batches: float


@dataclass(frozen=True, repr=False)
class PaddingPlan:
    """The sizes to compile.

    `wasted` counts padding examples in all, and is an exact integer when the counts are whole. `waste_share` is
    padding examples over real examples, and is None when there is padding but no real example.
    """

    sizes: list[int]
    multiple_of: int
    wasted: float
    waste_share: float | None
    exceed_probability: float | None
    compilations_for_max_waste: int | None
    notices: tuple[Notice, ...]
    _batches: float
    _examples: float
    _cost: str
    _max_waste: float | None
    _holdout: Holdout | None
    _histogram: dict[int, float]
    _curve: tuple[CurvePoint, ...]
    _baselines: tuple[Baseline, ...]

    @property
    def curve(self) -> "pd.DataFrame":
        """The waste of the best plan at each number of compilations."""
        return _table(self._curve, CurvePoint)

    @property
    def baselines(self) -> "pd.DataFrame":
        """The waste of the list in use and of the usual rules."""
        return _table(self._baselines, Baseline)

    def export(self, target: str) -> str:
        """The plan as configuration or code for one of `EXPORT_TARGETS`."""
        return export_sizes(self.sizes, target)

    def to_dict(self) -> dict[str, Any]:
        return {
            "sizes": list(self.sizes),
            "multiple_of": self.multiple_of,
            "wasted": self.wasted,
            "waste_share": self.waste_share,
            "batches": self._batches,
            "examples": self._examples,
            "cost": self._cost,
            "max_waste": self._max_waste,
            "compilations_for_max_waste": self.compilations_for_max_waste,
            "histogram": [{"size": size, "count": count} for size, count in self._histogram.items()],
            "curve": [dict(vars(point)) for point in self._curve],
            "baselines": [{**vars(baseline), "sizes": list(baseline.sizes)} for baseline in self._baselines],
            "holdout": asdict(self._holdout) if self._holdout else None,
            "exceed_probability": self.exceed_probability,
            "notices": [notice.to_dict() for notice in self.notices],
        }

    def __repr__(self) -> str:
        sizes = self.sizes if len(self.sizes) <= 16 else f"{brief(self.sizes)} ({len(self.sizes):,} in all)"
        wasted = self.wasted if isinstance(self.wasted, int) else f"{self.wasted:.6g}"
        return f"PaddingPlan(sizes={sizes}, wasted={wasted}, waste_share={format_share(self.waste_share)})"


def _table(rows: tuple[Any, ...], row_type: type[CurvePoint] | type[Baseline]) -> "pd.DataFrame":
    import pandas as pd  # Slow to import, and most plans never need it.

    return pd.DataFrame([asdict(row) for row in rows], columns=[column.name for column in fields(row_type)])
