"""Peaks, and what makes them."""

from analyzer.display.document import Block, Heading, Paragraph, Table
from analyzer.display.names import array_name, listed, pool_name
from analyzer.display.safe import shortened
from analyzer.display.units import counted, format_bytes, format_seconds
from analyzer.report.sections import Json

_TENSORS, _GROUPS, _PROGRAMS, _STEPS = 6, 4, 8, 12
_BASES = {"estimated": "estimated, not measured"}


def peak_blocks(report: Json) -> list[Block]:
    pools, programs = report["memory"], [program for program in report["programs"] if program["peak_bytes"]]
    blocks: list[Block] = [Heading("Peak memory")]
    with_host = len({pool["host"] for pool in pools}) > 1
    if pools:
        highest = max(pools, key=lambda pool: pool["peak_bytes"])
        blocks.append(_pool_table(pools, with_host))
        step = "" if highest["peak_step"] is None else f" in step {highest['peak_step']}"
        when = "" if highest["basis"] == "estimated" else f", at {format_seconds(highest['peak_time_ns'] / 1e9)}{step}"
        title = f"Live at the peak of {pool_name(highest, with_host)} ({highest['peak_bytes']:,} bytes{when}):"
        blocks += [
            Paragraph(highest["evidence"], "quiet"),
            Paragraph(title, "strong"),
            _tensor_table(highest["live_at_peak"], highest["peak_bytes"]),
        ]
    if programs:
        ran = [program for program in programs if program["runs"] != 0] or programs
        largest = ran[0]
        title = f"{largest['function']} ({largest['id']}) peaks at {format_bytes(largest['peak_bytes'])} on each device, as compiled, and needs {format_bytes(largest['total_bytes'])}."
        title += (
            f" It is the largest of {counted(len(ran), 'program')}{' that ran' if largest['runs'] else ''}."
            if len(programs) > 1
            else ""
        )
        blocks += [Paragraph(title, "strong"), _tensor_table(largest["live_at_peak"], largest["peak_bytes"])]
    if not pools and not programs:
        blocks.append(Paragraph("Unknown: the trace has no memory events. The notices say how to record them."))
    for snapshot in report["snapshots"]:
        title = f"Snapshot of {snapshot['device']}, not a peak: {format_bytes(snapshot['live_bytes'])} was alive when it was saved."
        blocks += [Paragraph(title, "strong"), _tensor_table(snapshot["live"], snapshot["live_bytes"])]
    return blocks


def _pool_table(pools: list[Json], with_host: bool) -> Table:
    optional = {
        ">at start": "baseline_bytes",
        ">lifetime peak": "lifetime_peak_bytes",
        ">capacity": "capacity_bytes",
        ">headroom": "headroom_bytes",
    }
    shown = {title: key for title, key in optional.items() if any(pool[key] is not None for pool in pools)}
    rows = [
        [
            pool_name(pool, with_host)
            + (
                f" ({pool['allocator']})"
                if [p["device"] for p in pools if p["host"] == pool["host"]].count(pool["device"]) > 1
                else ""
            ),
            "at least " * pool["lower_bound"] + format_bytes(pool["peak_bytes"]),
            _BASES.get(pool["basis"], pool["basis"]),
            *(
                ("at most " if key == "headroom_bytes" and pool["lower_bound"] and pool[key] is not None else "")
                + format_bytes(pool[key])
                for key in shown.values()
            ),
        ]
        for pool in pools
    ]
    return Table(["pool", ">peak", "basis", *shown], rows)


def _tensor_table(live: list[Json], total: int) -> Table:
    shown, rest = live[:_TENSORS], live[_TENSORS:]
    has_lines = any(row["source"] for row in shown)
    rows = [
        [
            format_bytes(row["bytes"]),
            f"{row['bytes'] / max(total, 1):.0%}",
            shortened(row["name"], 44),
            array_name(row["dtype"], row["shape"]),
            row["kind"],
            row["source"] or "",
        ]
        for row in shown
    ]
    if rest:
        size = sum(row["bytes"] for row in rest)
        rows.append([format_bytes(size), f"{size / max(total, 1):.0%}", "(the rest)", "", "", ""])
    return Table(
        [">bytes", ">share", "name", "shape", "kind", "line"][: 5 + has_lines], [row[: 5 + has_lines] for row in rows]
    )


def detail_blocks(report: Json) -> list[Block]:
    blocks: list[Block] = []
    if pool := max(report["memory"], key=lambda pool: pool["peak_bytes"], default=None):
        blocks += [
            Heading(f"More on the peak of {pool_name(pool)}"),
            *_groupings(pool),
            *_allocator(pool),
            *_steps(pool["steps"]),
        ]
    if programs := [program for program in report["programs"] if program["peak_bytes"]]:
        largest = next((program for program in programs if program["runs"] != 0), programs[0])
        blocks += [Heading("Programs (compiled, for each device)"), _program_table(programs)]
        blocks += [
            Paragraph(f"The peak of {largest['function']} ({largest['id']}):", "strong"),
            *_groupings(largest),
            *_shardings(largest),
        ]
        blocks += [
            Paragraph(
                f"Apart from that, {format_bytes(space['total_bytes'])} in memory space {space['color']}"
                + (f" ({space['name']})." if space["name"] else ".")
            )
            for space in largest["other_spaces"]
        ]
    if compared := report["measured_and_compiled"]:
        rows = [
            [
                pool_name(c, True),
                format_bytes(c["measured_peak_bytes"]),
                c["program"],
                format_bytes(c["compiled_peak_bytes"]),
                format_bytes(c["compiled_total_bytes"]),
            ]
            for c in compared
        ]
        table = Table(["pool", ">measured peak", "largest program", ">compiled peak", ">compiled total"], rows)
        blocks += [Heading("Measured beside compiled"), table, Paragraph(compared[0]["explanation"])]
    if report["cross_check"] is not None:
        rows = [
            [
                c["subject"],
                c["figure"].removesuffix("_bytes"),
                f"{c['ours']:,}",
                "none" if c["xprof"] is None else f"{c['xprof']:,}",
                c["explanation"],
            ]
            for c in report["cross_check"]
        ]
        table = Table(["subject", "figure", ">ours", ">XProf", "why"], rows)
        blocks += [
            Heading("Cross-check with XProf, in bytes, over the whole trace"),
            table if rows else Paragraph("There is no figure to compare."),
        ]
    return blocks


def _groupings(holder: Json) -> list[Block]:
    blocks: list[Block] = []
    for title, key in (("kind", "by_kind"), ("op", "by_op"), ("line", "by_source")):
        groups = holder[key]
        if key != "by_source" or any(row["source"] for row in holder["live_at_peak"]):
            parts = [f"{shortened(group['name'], 48)} {format_bytes(group['bytes'])}" for group in groups]
            blocks.append(Paragraph(f"By {title}: {listed(parts, _GROUPS + 2 * (key == 'by_kind'))}."))
    return blocks


def _allocator(pool: Json) -> list[Block]:
    counts = pool["counts"]
    facts = [
        pool["reserved_bytes"] and "The lifetime peak is the allocator's own, and leaves reserved bytes out.",
        pool["rounding_bytes"] and f"The allocator gave {format_bytes(pool['rounding_bytes'])} more than these tensors asked for.",
        pool["fragmentation"] is not None and f"Fragmentation was {pool['fragmentation']:.1%}.",
        counts.get("allocations") and (
            f"Of {counted(counts['allocations'], 'allocation')}, {counts['never_freed']:,} outlived the trace; "
            f"{counted(counts['frees_of_earlier_memory'], 'free')} released memory from before it."
        ),
    ]  # fmt: skip
    return [Paragraph(text)] if (text := " ".join(fact for fact in facts if fact)) else []


def _steps(steps: Json | None) -> list[Block]:
    if not steps or len(steps["number"]) < 2:
        return []
    peaks = steps["peak_bytes"]
    if format_bytes(min(peaks)) == format_bytes(max(peaks)):
        return [Paragraph(f"Each of {len(peaks):,} steps peaks at {format_bytes(max(peaks))}.")]
    if len(peaks) > _STEPS:
        return [
            Paragraph(
                f"The peaks of {len(peaks):,} steps run from {format_bytes(min(peaks))} to {format_bytes(max(peaks))}."
            )
        ]
    each = ", ".join(f"{number}: {format_bytes(peak)}" for number, peak in zip(steps["number"], peaks, strict=True))
    return [Paragraph(f"Peak of each step: {each}.")]


def _program_table(programs: list[Json]) -> Table:
    keys = ("peak_bytes", "total_bytes", "argument_bytes", "output_bytes", "temp_bytes")
    rows = [
        [
            f"{shortened(p['function'], 28)} ({p['id']})",
            "" if p["runs"] is None else f"{p['runs']:,}",
            *(format_bytes(p[key]) for key in keys),
        ]
        for p in programs[:_PROGRAMS]
    ]
    rows += [[f"({len(programs) - _PROGRAMS:,} smaller)", *[""] * 6]] if len(programs) > _PROGRAMS else []
    return Table(["program", ">runs", ">peak", ">total", ">arguments", ">outputs", ">temporaries"], rows)


def _shardings(program: Json) -> list[Block]:
    if program["devices"] == 1:
        return []
    parameters = sorted(program["parameters"], key=lambda p: -(p["bytes_per_device"] or 0))
    rows = [
        [
            shortened(p["name"], 40),
            array_name(p["dtype"], p["global_shape"]) or "unknown",
            array_name(None, p["shard_shape"]),
            str(p["copies"] or "unknown"),
            format_bytes(p["bytes_per_device"]) + (f" in space {p['memory_space']}" if p["memory_space"] else ""),
        ]
        for p in parameters[:_PROGRAMS]
    ]
    blocks: list[Block] = [
        Paragraph(f"Its largest parameters, over {program['devices']} devices:"),
        Table(["parameter", "global", "shard", ">copies", ">per device"], rows),
    ]
    if replicated := [p for p in parameters if (p["copies"] or 1) > 1 and not p["memory_space"]]:
        size = sum(p["bytes_per_device"] or 0 for p in replicated)
        blocks.append(
            Paragraph(
                f"Held more than once: {counted(len(replicated), 'parameter')}, {format_bytes(size)} on each device."
            )
        )
    if gathers := [
        f"{g['name']} {format_bytes(g['bytes'])}" + (f" at {g['source']}" if g["source"] else "")
        for g in program["all_gathers"]
    ]:
        blocks.append(Paragraph(f"All-gathers: {listed(gathers, _GROUPS)}."))
    return blocks
