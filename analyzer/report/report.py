"""The report as an object."""

import copy
from typing import TYPE_CHECKING, Any, Self

from analyzer.display.document import to_markdown, to_text
from analyzer.model.errors import UsageError
from analyzer.parsers.files import Location
from analyzer.report import saved, tables
from analyzer.report.output import FORMAT_OF_SUFFIX, format_for, output_path, write_whole
from analyzer.report.prose import report_blocks
from analyzer.report.sections import Json

if TYPE_CHECKING:
    import pandas as pd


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
            from analyzer.report.page import report_page

            return report_page(data)
    raise UsageError(
        f"there is no format {format!r}; choose one of {', '.join(dict.fromkeys(FORMAT_OF_SUFFIX.values()))}"
    )


class Report:
    """The answers for one run. `analyzer.analyze` makes one, and `Report.open` reads one back."""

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

    def __repr__(self) -> str:
        return render(self._data, "text")
