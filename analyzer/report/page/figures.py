"""One chart of a report, chosen by name, as a Plotly figure."""

from typing import TYPE_CHECKING

from analyzer.display.charts import plans, to_figure
from analyzer.display.names import listed
from analyzer.model.errors import UsageError
from analyzer.model.selection import Selection
from analyzer.report.page import memory_charts, wording
from analyzer.report.page.forecasts import WHAT_IT_TAKES, forecast_chart
from analyzer.report.page.holdings import has_lines
from analyzer.report.prose.forecasts import subject
from analyzer.report.sections import Json

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


def _over_time(report: Json, device: str | None) -> tuple[str, Json]:
    """A pool, or the largest program where nothing was measured."""
    if device is None and not report["memory"] and wording.ranked_programs(report):
        name, program = _program(report, None)
        return name, memory_charts.as_pool(program)
    return _pool(report, device)


def memory(report: Json, device: str | None) -> "Figure":
    name, pool = _over_time(report, device)
    return to_figure(memory_charts.memory_chart(pool), f"Memory of {name} ({wording.basis(pool)})")


def steps(report: Json, device: str | None) -> "Figure":
    name, pool = _pool(report, device)
    if not pool["steps"] or not pool["steps"]["number"]:
        raise UsageError(f"{name} has no steps; docs/recording.md shows how to mark them")
    return to_figure(memory_charts.steps_chart(pool), f"Memory of {name} in each step ({wording.basis(pool)})")


def lifetimes(report: Json, device: str | None) -> "Figure":
    name, pool = _over_time(report, device)
    if not memory_charts.timed_tensors(pool):
        raise UsageError(f"nothing at the peak of {name} was allocated inside the trace, so there are no lifetimes")
    title = f"The largest tensors at the peak of {name} ({wording.basis(pool)})"
    return to_figure(memory_charts.lifetimes_chart(pool), title)


def breakdown(report: Json, by: str, device: str | None, program: str | None) -> "Figure":
    if by not in memory_charts.GROUPINGS:
        raise UsageError(f"cannot group by {by!r}; choose one of {', '.join(memory_charts.GROUPINGS)}")
    if device is not None and program is not None:
        raise UsageError("name a device or a program, not both")
    of_program = program is not None or (device is None and not report["memory"])
    name, holder = _program(report, program) if of_program else _pool(report, device)
    if by == "source" and not has_lines(holder):
        raise UsageError(f"{name} has no source lines; they come from XLA programs compiled by JAX")
    title = f"The peak of {name} by {by}: {wording.peak(holder)} ({wording.basis(holder)})"
    return to_figure(memory_charts.breakdown_chart(holder, by, longest_name=90), title)


def batches(report: Json, series: str | None, axis: str | None) -> "Figure":
    name, plan = _plan(report, series, axis)
    return to_figure(plans.batches_chart(plan), f"The sizes of {name}")


def waste(report: Json, series: str | None, axis: str | None) -> "Figure":
    name, plan = _plan(report, series, axis)
    return to_figure(plans.waste_chart(plan), f"Padding of {name}")


def forecast(report: Json, function: str | None, device: str | None) -> "Figure":
    if not (forecasts := report["forecast"]):
        raise UsageError(f"there is no forecast: {WHAT_IT_TAKES}")
    places = {(pool["host"], pool["device"]) for pool in report["memory"] if _is_on(pool, device)}
    for one in forecasts:
        if function in (None, one["name"]) and (device is None or (one["host"] or "", one["device"]) in places):
            guess = " (its sizes are a guess)" * wording.is_guess(report, one["name"], one["axis"])
            return to_figure(forecast_chart(one), f"Forecast for {subject(one)}{guess}")
    raise UsageError(f"no forecast matches; the report has {listed([subject(one) for one in forecasts], 8)}")


def _is_on(pool: Json, device: str | None) -> bool:
    return Selection(device=device).has_place(pool["host"], pool["device"], pool["allocator"])


def _pool(report: Json, device: str | None) -> tuple[str, Json]:
    if not (pools := wording.named_pools(report)):
        instead = "; breakdown_chart() shows the peak of an XLA program" if wording.ranked_programs(report) else ""
        raise UsageError(f"the report has no memory events{instead}")
    for name, pool in pools:
        if name == device or _is_on(pool, device):
            return name, pool
    raise UsageError(f"no pool matches the device {device!r}; the report has {listed([n for n, _ in pools], 16)}")


def _program(report: Json, wanted: str | None) -> tuple[str, Json]:
    if not (programs := wording.ranked_programs(report)):
        raise UsageError(f"the report has no {'memory events and no ' * (not report['memory'])}XLA programs")
    for program in programs:
        names = (program["function"], program["name"], program["id"], wording.program_name(program))
        if wanted is None or str(wanted) in names:
            return wording.program_name(program), program
    raise UsageError(
        f"no program matches {wanted!r}; the report has {listed([*map(wording.program_name, programs)], 8)}"
    )


def plans_of(report: Json, series: str | None, axis: str | None = None) -> list[Json]:
    """The plans that match, and at least one."""
    if not report["padding"]:
        stopped = [notice["message"] for notice in report["notices"] if notice["code"] == "nothing_fits"]
        why = "its sizes do not vary" if report["batches"] else "no batch size could be read from the trace"
        raise UsageError(f"the report has no padding plan: {stopped[0] if stopped else why}")
    if found := [
        p
        for p in report["padding"]
        if (series is None or p["series"] in (series, f"jit_{series}")) and axis in (None, p["axis"])
    ]:
        return found
    known = [f"{plan['series']!r} ({plan['axis']} axis)" for plan in report["padding"]]
    raise UsageError(f"no plan matches; the report has {listed(known, 8)}")


def _plan(report: Json, series: str | None, axis: str | None) -> tuple[str, Json]:
    plan = plans_of(report, series, axis)[0]
    guess = " (a guess)" * wording.is_guess(report, plan["series"], plan["axis"])
    return f"{plan['series']}, {plan['axis']} axis{guess}", plan
