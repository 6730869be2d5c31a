"""Show results as tables, or as JSON."""

import json
import os
import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict

from rich import box
from rich.table import Table
from rich.text import Text

from benchmarks.results import Figure, Result
from benchmarks.targets import standings
from benchmarks.workloads.registry import title_of

# Heading, figure, unit and decimals.
_COLUMNS = (
    ("Process s", "process_seconds", 1, 2),
    ("Call s", "call_seconds", 1, 2),
    ("CPU s", "process_cpu_seconds", 1, 1),
    ("Peak MB", "peak_rss_bytes", 1e6, 0),
    ("Output MB", "output_bytes", 1e6, 1),
    ("Copied %", "copied_share", 0.01, 0),
    ("Transcoded %", "transcoded_share", 0.01, 0),
    ("Scan s", "scan_seconds", 1, 2),
    ("Requests", "requests", 1, 0),
)


def comparison_table(results: Sequence[Result]) -> Table:
    """One workload, with ratios to the first result."""
    ours = results[0]
    columns = [each for each in _COLUMNS if any(each[1] in result.medians for result in results)]
    table = _table(
        f"{title_of(ours.workload)}: median of {len(ours.runs)} (and ratio to {ours.contender})",
        ["Contender", *(heading for heading, *_ in columns), "Files", "Result"],
    )
    for result in results:
        medians = result.medians
        ratios = {} if result is ours else result.ratios_to(ours)
        cells = [
            _number(medians, name, unit, decimals)
            + (f" ({ratios[name]:.2f}x)" if name in ratios and not name.endswith("_share") else "")
            for _, name, unit, decimals in columns
        ]
        table.add_row(result.contender, *cells, _number(medians, "output_files"), _verdict(result))
    return table


def targets_table(by_workload: Iterable[Sequence[Result]]) -> Table:
    table = Table("Workload", "Figure", "Measured", "Target", "Met", box=box.MARKDOWN)
    for results in by_workload:
        for each in standings(results):
            bounds = {"at least": each.at_least, "at most": each.at_most}
            target = "".join(f"{words} {bound}" for words, bound in bounds.items() if bound)
            met = {True: "yes", False: "NO", None: ""}[each.is_met]
            table.add_row(title_of(each.workload), each.figure, f"{each.measured:.2f}", target, met)
    return table


def figures_table(figures: Iterable[Figure]) -> Table:
    table = Table("Figure", "Measured", "Target", "Met", box=box.MARKDOWN)
    for figure in figures:
        # A failure's text may hold brackets, which rich would take for markup.
        measured = Text(figure.measured)
        table.add_row(figure.name, measured, figure.target, "yes" if figure.is_met else "NO")
    return table


def concurrency_table(limits: Sequence[int], by_groups: Mapping[int, Sequence[Result]]) -> Table:
    table = _table(
        "Seconds of the call (and CPU over wall) by max_concurrent_groups",
        ["Groups", *map(str, limits)],
    )
    for groups, results in by_groups.items():
        cells = [
            f"{result.medians['call_seconds']:.2f} ({result.medians['busy_cores']:.2f})"
            if result.verdict == "right"
            else _verdict(result)
            for result in results
        ]
        table.add_row(str(groups), *cells)
    return table


def as_json(by_workload: Sequence[Sequence[Result]], reads: Sequence[Figure] = ()) -> str:
    """Every run, with medians and their ratios to the workload's first contender."""
    machine = {
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
    }
    entries = [
        asdict(result)
        | {"verdict": result.verdict, "medians": result.medians}
        | {"ratios": result.ratios_to(results[0])}
        for results in by_workload
        for result in results
    ]
    targets = [
        asdict(each) | {"is_met": each.is_met}
        for results in by_workload
        for each in standings(results)
    ]
    report = {"machine": machine, "results": entries, "targets": targets}
    return json.dumps(report | {"reads": [asdict(figure) for figure in reads]}, indent=2)


def _table(title: str, headings: Sequence[str]) -> Table:
    table = Table(headings[0], title=title, title_justify="left", box=box.MARKDOWN)
    for heading in headings[1:]:
        table.add_column(heading, justify="right")
    return table


def _number(figures: Mapping[str, float], name: str, unit: float = 1, decimals: int = 0) -> str:
    return f"{figures[name] / unit:,.{decimals}f}" if name in figures else "-"


def _verdict(result: Result) -> str:
    if result.verdict == "timed out":
        return str(result.runs[-1].problem)
    return "right" if result.verdict == "right" else f"[bold red]{result.verdict.upper()}[/]"
