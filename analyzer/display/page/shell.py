"""The document around a page's body, and the styles and scripts that it needs."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from markupsafe import Markup

from analyzer.display.page.parts import CHART_START, element, join

_STYLE, _PLOTLY, _SCRIPT = "page.css", "plotly.min.js", "page.js"
_DOCUMENT = Markup("""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
{title}
{style}
</head>
<body>
<main>
{body}
</main>
{scripts}
</body>
</html>
""")


def assets() -> dict[str, str]:
    """The files that pages with a `script_base` link to, by name."""
    return {name: _asset(name) for name in (_STYLE, _PLOTLY, _SCRIPT)}


def page(title: str, body: Markup, script_base: str | None = None) -> str:
    """A whole document. Its assets are inline, or linked as `script_base + name`."""
    scripts = [_PLOTLY, _SCRIPT] if CHART_START in body else [_SCRIPT]
    if script_base is None:
        style = element("style", Markup(_asset(_STYLE)))
        tags = [element("script", Markup(_asset(name))) for name in scripts]
    else:
        style = Markup('<link rel="stylesheet" href="{}">').format(script_base + _STYLE)
        tags = [element("script", src=script_base + name) for name in scripts]
    return str(_DOCUMENT.format(title=element("title", title), style=style, body=body, scripts=join(tags)))


@cache
def _asset(name: str) -> str:
    if name != _PLOTLY:
        return Path(__file__).with_name(name).read_text(encoding="utf-8")
    spec = find_spec("plotly")  # Found, not imported: importing it takes longer than writing a page.
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("charts need the plotly package", name="plotly")
    return (Path(spec.origin).parent / "package_data" / name).read_text(encoding="utf-8")
