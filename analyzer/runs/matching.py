"""What in one report stands for what in another. Ids, and often the names of hosts, change from run to run."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from analyzer.report.sections import Json
from analyzer.runs.peaks import Peak, pool_peak, program_peak, sized_programs

T = TypeVar("T")
Pair = tuple[T | None, T | None]
_QUEUE_NUMBER = re.compile(r"(?<=^serving queue) \d+(?= \()")


def _paired(a: Sequence[T], b: Sequence[T], *keys: Callable[[T], Hashable]) -> list[Pair[T]]:
    """Pair by the first key, then what is left by the next. Items that share a key pair in order."""
    partner: dict[int, int] = {}
    for key in keys:
        free, taken = defaultdict(list), set(partner.values())
        for index in reversed(range(len(b))):
            if index not in taken:
                free[key(b[index])].append(index)
        for index, item in enumerate(a):
            if index not in partner and (candidates := free[key(item)]):
                partner[index] = candidates.pop()
    pairs: list[Pair[T]] = [(item, b[partner[index]] if index in partner else None) for index, item in enumerate(a)]
    return pairs + [(None, b[index]) for index in sorted(set(range(len(b))) - set(partner.values()))]


def host_pairs(a: Json, b: Json) -> list[Pair[str]]:
    """Hosts of one name, then the others in the order of their names, with worker-2 before worker-10."""

    def hosts(report: Json) -> list[str]:
        names = {pool["host"] for pool in report["memory"]}
        return sorted(names, key=lambda name: (re.sub(r"\d+", lambda number: number[0].zfill(20), name), name))

    return _paired(hosts(a), hosts(b), lambda name: name, lambda _: None)


def pool_pairs(a: Json, b: Json) -> list[Pair[Peak]]:
    def device(pool: Json) -> str:
        name: str = pool["device"].removeprefix("/").removeprefix("device:")
        return "CPU" if name == "CPU:0" else name

    pairs = []
    for host_a, host_b in host_pairs(a, b):
        own_a = [pool for pool in a["memory"] if pool["host"] == host_a]
        own_b = [pool for pool in b["memory"] if pool["host"] == host_b]
        pairs += _paired(own_a, own_b, lambda pool: (device(pool), pool["allocator"]), device)
    return [(pool_peak(x, a) if x else None, pool_peak(y, b) if y else None) for x, y in pairs]


def program_pairs(a: Json, b: Json) -> list[Pair[Peak]]:
    """By function and the shapes of its inputs. Types only break ties, so that a change of precision compares."""

    def shapes(program: Json) -> Hashable:
        inputs = tuple(tuple(p["global_shape"] or p["shard_shape"]) for p in program["parameters"])
        return program["function"], inputs

    def types(program: Json) -> Hashable:
        return shapes(program), tuple(parameter["dtype"] for parameter in program["parameters"])

    def types_and_use(program: Json) -> Hashable:
        return types(program), program["runs"] != 0

    pairs = _paired(sized_programs(a), sized_programs(b), types_and_use, types, shapes)
    return [(program_peak(x) if x else None, program_peak(y) if y else None) for x, y in pairs]


def named_series(report: Json) -> dict[tuple[str, str], Json]:
    """By a name and axis that hold across runs. A queue's number is chance, so its functions name it."""
    keys = [(_QUEUE_NUMBER.sub("", series["name"]), series["axis"]) for series in report["batches"]]
    counts = Counter(keys)
    return {
        key if counts[key] == 1 else (series["name"], series["axis"]): series
        for key, series in zip(keys, report["batches"], strict=True)
    }
