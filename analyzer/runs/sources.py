"""A report from either of its sources: a trace, or JSON that was saved."""

from analyzer.parsers.loading import Progress, load
from analyzer.report.build import build_report
from analyzer.report.options import Options
from analyzer.report.saved import is_saved_report, read_report
from analyzer.report.sections import Json


def report_at(location: str, progress: Progress | None = None) -> Json:
    if is_saved_report(location):
        return read_report(location)
    return build_report(load([location], progress), Options())
