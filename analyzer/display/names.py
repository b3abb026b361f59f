"""How pools, shapes and lists are named in a sentence or a cell."""

from collections.abc import Mapping, Sequence
from typing import Any


def pool_name(pool: Mapping[str, Any], with_host: bool = False) -> str:
    return f"{pool['host']}/{pool['device']}" if with_host and pool["host"] else str(pool["device"])


def array_name(dtype: str | None, shape: Sequence[int] | None) -> str:
    return "" if shape is None else f"{dtype or ''}[{','.join(map(str, shape))}]"


def listed(items: Sequence[str], limit: int | None = None) -> str:
    """`a, b and c`, or `a, b and 5 more`."""
    if limit is not None and len(items) > limit:
        items = [*items[:limit], f"{len(items) - limit:,} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)
