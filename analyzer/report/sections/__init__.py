"""Each module turns one analysis into its part of the report's JSON."""

from typing import Any

Json = dict[str, Any]
