"""The published JSON Schema of a report."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

SCHEMA_FILE = Path(__file__).with_name("report.schema.json")


@cache
def _validator() -> Callable[[object], object]:
    import fastjsonschema

    validate: Callable[[object], object] = fastjsonschema.compile(json.loads(SCHEMA_FILE.read_text()))
    return validate


def first_mismatch(data: object) -> str | None:
    try:
        _validator()(data)
    except ValueError as error:
        return str(error)[:200]
    return None
