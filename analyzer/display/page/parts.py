"""Pieces of HTML. A `str` is always escaped, and only `Markup` is taken as it is."""

import json
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, NamedTuple

from markupsafe import Markup

from analyzer.display.document import Block, Bullets, Heading, Paragraph, Table
from analyzer.display.safe import printable

CHART_START = '<div class="chart"'
_CHART_HEIGHT = 320


class Cell(NamedTuple):
    text: str
    sort: float | str | None = None  # In a column with any such key, cells without one sort last.
    href: str | None = None  # Relative to the page.


def _escaped(text: str) -> str:
    return text if isinstance(text, Markup) else escape(printable(text))


def join(parts: Iterable[str]) -> Markup:
    return Markup("".join(map(_escaped, parts)))


def element(tag: str, *children: str, **attributes: str | None) -> Markup:
    """`class_` and `aria_label` become `class` and `aria-label`. An attribute that is None is left out."""
    named = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{escape(printable(str(value)))}"'
        for name, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{tag}{named}>{''.join(map(_escaped, children))}</{tag}>")


def blocks_html(blocks: Iterable[Block], heading: str = "h2") -> Markup:
    return join(_block(block, heading) for block in blocks)


def _block(block: Block, heading: str) -> Markup:
    match block:
        case Heading(text):
            return element(heading, text)
        case Paragraph(text, tone):
            return element("p", text, class_=None if tone == "plain" else tone)
        case Bullets(items):
            return element("ul", *(element("li", lead and element("b", lead, " "), rest) for lead, rest in items))
        case Table(columns, rows):
            return _table(columns, rows)


def data_table(columns: Sequence[str], rows: Iterable[Sequence[str | Cell]]) -> Markup:
    """A table that sorts and filters. A column whose name starts with ">" holds figures."""
    return element("div", _table(columns, rows), class_="data")


def _table(columns: Sequence[str], rows: Iterable[Sequence[str | Cell]]) -> Markup:
    classes = [' class="n"' if name.startswith(">") else "" for name in columns]
    head = "".join(f"<th{own}>{_escaped(name.lstrip('>'))}</th>" for name, own in zip(columns, classes, strict=True))
    body = "".join(f"<tr>{''.join(map(_cell, row, classes))}</tr>" for row in rows)
    return Markup(f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>')


def _cell(cell: str | Cell, attributes: str) -> str:
    if isinstance(cell, str):
        return f"<td{attributes}>{_escaped(cell)}</td>"
    if isinstance(cell.sort, str):
        attributes += f' data-text="{_escaped(cell.sort)}"'
    elif cell.sort is not None:
        attributes += f' data-number="{float(cell.sort):.17g}"'
    if cell.href is None:
        return f"<td{attributes}>{_escaped(cell.text)}</td>"
    # A run named "javascript:..." must stay a file name.
    href = f"./{cell.href}" if ":" in cell.href else cell.href
    return f"<td{attributes}>{element('a', cell.text, href=href)}</td>"


def chart(figure: dict[str, Any], label: str) -> Markup:
    """A Plotly figure, drawn when it scrolls into view. `label` describes it to a screen reader."""
    height = int(figure.get("layout", {}).get("height", _CHART_HEIGHT))
    data = json.dumps(figure, separators=(",", ":")).replace("<", "\\u003c")
    return Markup(
        f'{CHART_START} role="img" aria-label="{_escaped(label)}" style="height:{height}px">'
        f'<script type="application/json">{data}</script></div>'
    )


def copyable(code: str) -> Markup:
    """Code, with a button that copies it."""
    lines = Markup("\n").join(printable(line) for line in code.split("\n"))
    return element("div", element("pre", lines), class_="copyable")
