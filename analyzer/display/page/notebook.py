"""HTML for a notebook's output: no scripts, and styles that reach nothing else."""

from markupsafe import Markup

from analyzer.display.page.parts import element

# Colours are inherited or translucent, so they suit any theme.
_RULES = {
    "": "max-width:60em;line-height:1.45;overflow-wrap:anywhere",
    "h2": "font-size:1.1em;margin:.9em 0 .3em",
    "p": "margin:.3em 0",
    ".strong": "font-weight:600",
    ".quiet": "opacity:.75",
    ".warning": "padding:.3em .7em;border-left:4px solid #d9730d;background:rgba(217,115,13,.12);color:inherit",
    ".findings": "padding-left:1.5em;margin:.4em 0;list-style:disc",
    ".tiles": "display:flex;flex-wrap:wrap;gap:.6em;margin:.6em 0",
    ".tile": "flex:1 1 13em;padding:.5em .8em;border:1px solid rgba(134,142,153,.45);border-radius:6px",
    ".tile>*": "display:block",
    ".tile b": "font-size:1.3em",
    ".tile span": "font-size:.9em;opacity:.75",
    ".scroll": "overflow-x:auto",
    "table": "border-collapse:collapse;margin:.4em 0;table-layout:auto;color:inherit",
    ":is(th,td)": "padding:.2em .7em;text-align:left;border-bottom:1px solid rgba(134,142,153,.3)",
    ".n": "text-align:right;white-space:nowrap",
    "summary": "cursor:pointer;margin:.4em 0",
}
_STYLE = Markup("".join(f"div.trace-analyzer {selector}{{{rule}}}" for selector, rule in _RULES.items()))


def notebook_html(*parts: Markup) -> str:
    # The other two classes keep MathJax from reading $...$ in a name.
    return str(element("div", element("style", _STYLE), *parts, class_="trace-analyzer tex2jax_ignore mathjax_ignore"))
