"""The report as an object."""

import copy
import warnings
from typing import TYPE_CHECKING, Any, Self

from analyzer.display.document import to_markdown, to_text
from analyzer.display.names import listed
from analyzer.display.safe import printable
from analyzer.model.errors import UsageError
from analyzer.parsers.files import Location
from analyzer.report import saved, tables
from analyzer.report.output import FORMAT_OF_SUFFIX, format_for, output_path, write_whole
from analyzer.report.page import figures, report_page, report_summary
from analyzer.report.planning import exported
from analyzer.report.prose import PROMINENT_NOTICES, report_blocks
from analyzer.report.sections import Json

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure


def render(data: Json, format: str, table: str | None = None) -> str:
    match format:
        case "text":
            return to_text(report_blocks(data))
        case "markdown":
            return to_markdown(report_blocks(data))
        case "json":
            return saved.to_json(data)
        case "csv":
            return tables.to_csv(*tables.table_rows(data, table or ("memory" if data["memory"] else "programs")))
        case "html":
            return report_page(data)
    raise UsageError(
        f"there is no format {format!r}; choose one of {', '.join(dict.fromkeys(FORMAT_OF_SUFFIX.values()))}"
    )


class Report:
    """The answers for one run. `analyzer.analyze` makes one, and `Report.open` reads one back.

    Each chart is a Plotly figure. `device` names a pool as `--device` does, and the chart is of the highest peak that
    matches. Where a `series` or a `function` is left out, the chart is of the first. Its title says which.
    """

    def __init__(self, data: Json) -> None:
        self._data = data

    @classmethod
    def open(cls, path: Location) -> Self:
        """Read a report that was saved as JSON, by this release or an earlier one."""
        return cls(saved.read_report(path))

    def to_dict(self) -> dict[str, Any]:
        """The same as `trace-analyzer report PATH --format json`."""
        return copy.deepcopy(self._data)

    def table(self, name: str) -> "pd.DataFrame":
        """One of: memory, tensors, steps, programs, parameters, batches, padding, forecast, findings, notices."""
        return tables.to_frame(*tables.table_rows(self._data, name))

    def save(self, path: Location, *, format: str | None = None, table: str | None = None) -> None:
        """Write the report as .html, .json, .md or .txt, or one of its tables as .csv."""
        target = output_path(path, [file["path"] for file in self._data["files"]])
        write_whole(target, render(self._data, format or format_for(path), table))

    def export(self, target: str, series: str | None = None) -> str:
        """A padding plan as configuration or code, as `trace-analyzer pad --export` prints it.

        `series` is needed where several have a plan. What makes the plan doubtful is raised as a warning.
        """
        plans = figures.plans_of(self._data, series)
        if len(names := list(dict.fromkeys(repr(plan["series"]) for plan in plans))) > 1:
            raise UsageError(f"there are several plans; choose one with series=: {listed(names, 8)}")
        guesses = [one for one in self._data["batches"] if one["guess"]]
        notices = [n for n in self._data["notices"] if n["code"] in (*PROMINENT_NOTICES, "memory_limit_unchecked")]
        text, cautions = exported({"padding": plans, "batches": guesses, "notices": notices, "evidence": ""}, target)
        for caution in filter(None, cautions):
            warnings.warn(printable(caution), stacklevel=2)
        return text

    def memory_chart(self, device: str | None = None) -> "Figure":
        """Memory over time, with the peak, the steps and the capacity."""
        return figures.memory(self._data, device)

    def steps_chart(self, device: str | None = None) -> "Figure":
        """The peak of each step, and what it left in use."""
        return figures.steps(self._data, device)

    def lifetimes_chart(self, device: str | None = None) -> "Figure":
        """When the largest tensors at the peak were allocated and freed."""
        return figures.lifetimes(self._data, device)

    def breakdown_chart(self, by: str = "op", *, device: str | None = None, program: str | None = None) -> "Figure":
        """The peak by "kind", "op" or "source". `program` is a name or an id; with no pool, it is the largest."""
        return figures.breakdown(self._data, by, device, program)

    def batches_chart(self, series: str | None = None, *, axis: str | None = None) -> "Figure":
        """How often each size ran, under the sizes to compile."""
        return figures.batches(self._data, series, axis)

    def waste_chart(self, series: str | None = None, *, axis: str | None = None) -> "Figure":
        """The padding at each number of sizes, beside that of the usual lists."""
        return figures.waste(self._data, series, axis)

    def forecast_chart(self, function: str | None = None, *, device: str | None = None) -> "Figure":
        """The peak at other sizes, with its range and the limit."""
        return figures.forecast(self._data, function, device)

    def _repr_html_(self) -> str:
        return report_summary(self._data)

    def __repr__(self) -> str:
        return render(self._data, "text")
