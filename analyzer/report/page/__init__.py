"""The report as one HTML page, and as a notebook's output."""

from markupsafe import Markup

from analyzer.display.page import blocks_html, element, join, notebook_html, page
from analyzer.report.page import forecasts, memory, notices, opening, plans, programs
from analyzer.report.page.layout import Limits
from analyzer.report.prose import report_blocks
from analyzer.report.sections import Json

# Plotly takes 5 MB of the 10 MB that a page may have.
_BODY_BYTES = 4_000_000
_SECTIONS = {
    "memory": ("Peak memory", memory.section),
    "batches": ("Batch sizes and padding", plans.section),
    "forecast": ("Forecast", forecasts.section),
    "programs": ("Programs", programs.section),
    "shardings": ("Shardings", programs.sharding_section),
    "notices": ("Notices", notices.section),
}


def report_page(data: Json, script_base: str | None = None) -> str:
    """The page for a report's JSON. With a `script_base`, it links to its assets and does not hold them."""
    for limits in Limits.ever_smaller():
        body = _body(data, limits)
        if len(body.encode(errors="backslashreplace")) <= _BODY_BYTES:
            break
    return page(opening.title(data), body, script_base)


def report_summary(data: Json) -> str:
    """The findings and answers, with the rest of the text report folded under them."""
    rest = element("details", element("summary", "The full report"), blocks_html(report_blocks(data)))
    return notebook_html(opening.opening(data, "h2"), opening.answers(data, linked=False), rest)


def _body(report: Json, limits: Limits) -> Markup:
    links = (element("a", title, href=f"#{name}") for name, (title, _) in _SECTIONS.items())
    sections = (
        element("section", element("h2", title), content(report, limits), id=name)
        for name, (title, content) in _SECTIONS.items()
    )
    footer = element("p", f"Made by trace-analyzer {report['analyzer_version']}.", class_="quiet")
    return join([opening.opening(report, "h1"), opening.answers(report), element("nav", *links), *sections, footer])
