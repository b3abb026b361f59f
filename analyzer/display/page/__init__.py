"""HTML pages that work from a file with no network: the shell, and the parts that go in it."""

from analyzer.display.charts import label
from analyzer.display.page.notebook import notebook_html
from analyzer.display.page.parts import Cell, blocks_html, chart, copyable, data_table, element, join
from analyzer.display.page.shell import assets, page

__all__ = [
    "Cell",
    "assets",
    "blocks_html",
    "chart",
    "copyable",
    "data_table",
    "element",
    "join",
    "label",
    "notebook_html",
    "page",
]
