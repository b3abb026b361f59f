"""Reads a sharding from HLO text."""

import re

from analyzer.model.errors import LimitError, UsageError
from analyzer.model.limits import MAX_NESTING
from analyzer.sharding.forms import Form, Sharding

# A lone quote or comment opener takes the rest of the text, so that none is searched for its end twice.
_TOKEN = re.compile(
    r"""/\*.*?(?:\*/|\Z)|"(?:[^"\\]|\\.?)*+"?|'(?:[^'\\]|\\.?)*+'?|-?[0-9]+|[A-Za-z_]\w*|<=|\S""", re.DOTALL
)
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_BARE_FORMS: dict[str, Form] = {form: form for form in ("replicated", "manual", "unknown", "unreduced")}


def parse_sharding(text: str) -> Sharding:
    reader = _Reader(text)
    sharding = reader.sharding(depth=0)
    if reader.token:
        raise reader.expected("the end")
    return sharding


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        # Long tuples are printed with comments such as /*index=5*/.
        self._matches = (match for match in _TOKEN.finditer(text) if not match[0].startswith("/*"))
        self.token, self._position = "", 0
        self._advance()

    def expected(self, what: str) -> UsageError:
        found = repr(self.token[:20]) if self.token else "the end"
        return UsageError(f"{self._text[:80]!r} is not an HLO sharding: expected {what}, found {found}")

    def sharding(self, depth: int) -> Sharding:
        if depth > MAX_NESTING:
            raise LimitError(f"a tuple sharding nests deeper than the limit of {MAX_NESTING}")
        start = self._position
        self._expect("{")
        if self.token in ("mesh", "maximal_mesh"):
            end = self._skip_to_closing_brace()
            return Sharding("named", mesh_spec=self._text[start:end])
        sharding = self._tuple(depth) if self.token in ("{", "}") else self._leaf()
        self._expect("}")
        return sharding

    def _tuple(self, depth: int) -> Sharding:
        elements = [] if self.token == "}" else [self.sharding(depth + 1)]
        while self._accept(","):
            elements.append(self.sharding(depth + 1))
        return Sharding("tuple", elements=tuple(elements))

    def _leaf(self) -> Sharding:
        if self.token in _BARE_FORMS:
            sharding = Sharding(_BARE_FORMS[self._advance()])
        elif self._accept("maximal"):
            self._expect("device", "=")
            sharding = Sharding("maximal", devices=(self._integer(),))
        elif self._accept("devices"):
            sharding = self._tiled()
        else:
            raise self.expected("replicated, maximal, devices, manual, unreduced or unknown")
        self._skip_annotations()
        return sharding

    def _tiled(self) -> Sharding:
        self._expect("=")
        grid = self._enclosed_integers("[", "]")
        if not self._accept("<="):
            devices = self._integers()
            return Sharding("tiled", grid, self._subgroups(), devices)
        dims = self._enclosed_integers("[", "]")
        permutation = self._enclosed_integers("(", ")") if self._accept("T") else tuple(range(len(dims)))
        return Sharding("tiled", grid, self._subgroups(), iota_dims=dims, iota_permutation=permutation)

    def _subgroups(self) -> tuple[str, ...]:
        self._skip_annotations()
        if self._accept("last_tile_dim_replicate"):
            return ("replicated",)
        if not self._accept("last_tile_dims"):
            return ()
        self._expect("=", "{")
        names = [] if self.token == "}" else [self._advance()]
        while self._accept(","):
            names.append(self._advance())
        self._expect("}")
        return tuple(names)

    def _skip_annotations(self) -> None:
        """Shard groups and metadata guide the compiler; they do not change who holds what."""
        while True:
            if self._accept("shard_as") or self._accept("shard_like"):
                self._integer()
            elif self._accept("metadata"):
                self._expect("=", "{")
                self._skip_to_closing_brace()
            else:
                return

    def _skip_to_closing_brace(self) -> int:
        """Returns the position just past that brace."""
        depth = 1
        while self.token:
            end = self._position + 1
            depth += {"{": 1, "}": -1}.get(self._advance(), 0)
            if not depth:
                return end
        raise self.expected("'}'")

    def _enclosed_integers(self, opening: str, closing: str) -> tuple[int, ...]:
        self._expect(opening)
        numbers = self._integers()
        self._expect(closing)
        return numbers

    def _integers(self) -> tuple[int, ...]:
        numbers = [self._integer()]
        while self._accept(","):
            numbers.append(self._integer())
        return tuple(numbers)

    def _integer(self) -> int:
        if not _INTEGER.fullmatch(self.token):
            raise self.expected("an integer")
        return int(self._advance())

    def _expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self._accept(token):
                raise self.expected(repr(token))

    def _accept(self, token: str) -> bool:
        return self.token == token and bool(self._advance())

    def _advance(self) -> str:
        passed, match = self.token, next(self._matches, None)
        self.token, self._position = (match[0], match.start()) if match else ("", len(self._text))
        return passed
