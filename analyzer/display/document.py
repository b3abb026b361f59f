"""Headings, paragraphs, lists and tables, and their form in a terminal and in Markdown."""

import io
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from analyzer.display.safe import markdown, printable


class Heading(NamedTuple):
    text: str


class Paragraph(NamedTuple):
    text: str
    tone: Literal["plain", "strong", "quiet", "warning"] = "plain"


class Bullets(NamedTuple):
    items: Sequence[tuple[str, str]]  # A lead in bold, and the rest.


class Table(NamedTuple):
    columns: Sequence[str]  # A name that starts with ">" is a column of figures, set flush right.
    rows: Sequence[Sequence[str]]

    def without_empty_columns(self) -> "Table":
        kept = [number for number in range(len(self.columns)) if any(row[number] for row in self.rows)]
        return Table([self.columns[n] for n in kept], [[row[n] for n in kept] for row in self.rows]) if kept else self


Block = Heading | Paragraph | Bullets | Table
_STYLES = {"plain": "", "strong": "bold", "quiet": "dim", "warning": "bold yellow"}


def to_text(blocks: Iterable[Block], width: int = 100, colour: bool = False) -> str:
    from rich.console import Console
    from rich.padding import Padding
    from rich.table import Table as Grid
    from rich.text import Text

    out = io.StringIO()
    console = Console(
        file=out,
        width=max(width, 30),
        color_system="standard" if colour else None,
        force_terminal=colour,
        force_jupyter=False,
    )
    for number, block in enumerate(blocks):
        match block:
            case Heading(text):
                console.print(Text("\n" * bool(number) + printable(text), "bold cyan"))
            case Paragraph(text, tone):
                console.print(Padding(Text(printable(text), _STYLES[tone]), (0, 0, 0, 2), expand=False))
            case Bullets(items):
                grid = Grid.grid(padding=(0, 1))
                grid.add_column(no_wrap=True, min_width=3)
                grid.add_column(overflow="fold")
                for lead, rest in items:
                    grid.add_row("  -", Text.assemble((printable(lead), "bold"), " " * bool(lead), printable(rest)))
                console.print(grid)
            case Table(columns, rows):
                grid = Grid(box=None, header_style="dim", pad_edge=False)
                for name in columns:
                    grid.add_column(
                        Text(name.lstrip(">")), justify="right" if name.startswith(">") else "left", overflow="fold"
                    )
                for row in rows:
                    grid.add_row(*(Text(printable(cell)) for cell in row))
                console.print(Padding(grid, (0, 0, 0, 4), expand=False))
    return "".join(line.rstrip() + "\n" for line in out.getvalue().splitlines())


def to_markdown(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        match block:
            case Heading(text):
                parts.append(f"### {markdown(text)}")
            case Paragraph(text, tone):
                frame = {"strong": "**{}**", "warning": "> **{}**"}.get(tone, "{}")
                parts.append(frame.format(markdown(text)))
            case Bullets(items):
                lines = (
                    f"- **{markdown(lead)}** {markdown(rest)}" if lead else f"- {markdown(rest)}"
                    for lead, rest in items
                )
                parts.append("\n".join(lines))
            case Table(columns, rows):
                rule = ["---:" if name.startswith(">") else "---" for name in columns]
                cells = [[markdown(name.lstrip(">")) for name in columns], rule, *(map(markdown, row) for row in rows)]
                parts.append("\n".join(f"| {' | '.join(row)} |" for row in cells))
    return "\n\n".join(parts) + "\n"
