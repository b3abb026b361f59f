"""Source lines as reports show them."""

import re

_LIBRARY = re.compile(
    r"[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python3\.\d+[/\\]|^<(frozen|embedded)|third_party/py/"
)


def is_library(file: str) -> bool:
    return _LIBRARY.search(file) is not None


def source_line(file: str, line: int) -> str:
    """The file with its folder alone, so that runs from different checkouts compare equal."""
    parts = [part for part in re.split(r"[/\\]", file) if part not in ("", ".")]
    return f"{'/'.join(parts[-2:])}:{line}"
