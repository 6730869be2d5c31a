"""Benchmark compaction-assets. Tables and peers are set up on first use, under .cache/.

The exit code is 1 if a run of ours failed or changed the rows, or if `scan`, `lookup`,
`commit`, `memory`, `directory`, `maintenance`, `upserts`, `procedures`, `lake`, `fleet` or `soak`,
run by name, missed a target.
"""

import argparse
import json
import os
import signal
import sys
from collections.abc import Sequence
from dataclasses import asdict

from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks.contenders.compile_cache import fill_compile_cache
from benchmarks.contenders.registry import (
    OURS,
    PEERS,
    REFERENCES,
    ours_with_concurrency,
    usual_references,
)
from benchmarks.harness import measure
from benchmarks.output import (
    as_json,
    comparison_table,
    concurrency_table,
    figures_table,
    targets_table,
)
from benchmarks.results import Figure, Result
from benchmarks.suites.commit import PARTS, measure_commit
from benchmarks.suites.directory import against_duckdb, packing_figures, speed_figures
from benchmarks.suites.fleet import PARTS as FLEET_PARTS
from benchmarks.suites.fleet import measure_fleet
from benchmarks.suites.lake import measure_lake
from benchmarks.suites.lookup import TABLES as LOOKUP_TABLES
from benchmarks.suites.lookup import measure_lookups
from benchmarks.suites.maintenance import STEPS as MAINTENANCE_STEPS
from benchmarks.suites.maintenance import measure_maintenance
from benchmarks.suites.memory import CASES, HEADINGS, cells_of
from benchmarks.suites.procedures import CALLS, measure_procedures
from benchmarks.suites.spark_scan import measure_spark_scan
from benchmarks.suites.upserts import PARTS as UPSERT_PARTS
from benchmarks.suites.upserts import measure_upserts
from benchmarks.workloads.appends import Shuffled
from benchmarks.workloads.registry import REAL_SHAPES, WORKLOADS, Sorted, with_groups

STEPS = [1, 2, 4, 8]
DIRECTORY_PARTS = ["speed", "packing"]
SCANNED = [workload.name for workload in REAL_SHAPES]


def everything(args: argparse.Namespace) -> None:
    by_workload = compare(args)
    scanned = [name for name in args.workloads if name in SCANNED]
    readings = [measure_spark_scan(WORKLOADS[name], args.repeats, _log) for name in scanned]
    # Lookups have tables of their own, so a choice of workloads leaves them out.
    if args.workloads == list(WORKLOADS):
        readings += measure_lookups(list(LOOKUP_TABLES), args.repeats, _log)
    figures = [reading.as_figure() for reading in readings]
    if figures:
        _show(figures_table(figures))
    _write_json(by_workload, args, figures)
    sys.exit(_is_ours_at_fault(by_workload) or any(reading.problem for reading in readings))


def compare(args: argparse.Namespace) -> list[list[Result]]:
    by_workload = []
    for name in args.workloads:
        references = usual_references(name) if args.references is None else args.references
        contenders = [OURS, *map(REFERENCES.get, references), *map(PEERS.get, args.peers)]
        if isinstance(WORKLOADS[name], Shuffled | Sorted):
            contenders = [each for each in contenders if each.sorts]
        results = measure(WORKLOADS[name], contenders, args.repeats, _log, args.timeout)
        _show(comparison_table(results))
        by_workload.append(results)
    _show(targets_table(by_workload))
    return by_workload


def scan(args: argparse.Namespace) -> None:
    readings = (measure_spark_scan(WORKLOADS[name], args.repeats, _log) for name in args.workloads)
    _conclude([reading.as_figure() for reading in readings], args)


def lookup(args: argparse.Namespace) -> None:
    readings = measure_lookups(args.tables, args.repeats, _log)
    _conclude([reading.as_figure() for reading in readings], args)


def concurrency(args: argparse.Namespace) -> list[list[Result]]:
    contenders = [ours_with_concurrency(limit) for limit in args.limits]
    by_groups = {
        count: measure(with_groups(count), contenders, args.repeats, _log) for count in args.groups
    }
    _show(concurrency_table(args.limits, by_groups))
    return list(by_groups.values())


def commit(args: argparse.Namespace) -> None:
    _conclude(list(measure_commit(args.parts, args.repeats)), args)


def directory(args: argparse.Namespace) -> None:
    fill_compile_cache()
    figures = []
    if "speed" in args.parts:
        results = against_duckdb(args.repeats, _log)
        _show(comparison_table(results))
        figures += speed_figures(*results)
    if "packing" in args.parts:
        figures += packing_figures()
    _conclude(figures, args)


def maintenance(args: argparse.Namespace) -> None:
    _conclude(list(measure_maintenance(args.parts, args.repeats, _log)), args)


def upserts(args: argparse.Namespace) -> None:
    _conclude(list(measure_upserts(args.parts, args.repeats, _log)), args)


def procedures(args: argparse.Namespace) -> None:
    _conclude(list(measure_procedures(args.parts, args.repeats, _log)), args)


def lake(args: argparse.Namespace) -> None:
    _conclude(list(measure_lake(args.tables, args.repeats, _log)), args)


def fleet(args: argparse.Namespace) -> None:
    _conclude(list(measure_fleet(args.parts, args.tables, args.partitions, _log)), args)


def soak(args: argparse.Namespace) -> None:
    # Imported here, since no other command needs Dagster in this process.
    from benchmarks.suites.soak import main as run_soak

    run_soak(["--minutes", args.minutes], "python -m benchmarks soak")


def _conclude(figures: Sequence[Figure], args: argparse.Namespace) -> None:
    _show(figures_table(figures))
    if args.json:
        with args.json as file:
            json.dump([asdict(figure) for figure in figures], file, indent=2)
    sys.exit(not all(figure.is_met for figure in figures))


def memory(args: argparse.Namespace) -> None:
    fill_compile_cache()
    table, outcomes = Table(*HEADINGS, box=box.MARKDOWN), []
    for outcome in (outcome for name in args.cases for outcome in CASES[name]()):
        _log(" | ".join(cells_of(outcome)))
        table.add_row(*cells_of(outcome))
        outcomes.append(outcome)
    _show(table)
    sys.exit(not all(outcome.is_met for outcome in outcomes))


def _write_json(
    by_workload: Sequence[Sequence[Result]], args: argparse.Namespace, reads: Sequence[Figure] = ()
) -> None:
    if args.json:
        with args.json as file:
            print(as_json(by_workload, reads), file=file)


def _is_ours_at_fault(by_workload: Sequence[Sequence[Result]]) -> bool:
    return any(
        each.is_ours and each.verdict != "right" for results in by_workload for each in results
    )


def _log(message: str) -> None:
    print(message, file=sys.stderr)


def _show(table: Table) -> None:
    # A fixed width: figures cut to fit a narrow terminal or a pipe are of no use.
    Console(width=200).print(table)


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--repeats", type=_positive, default=3, help="runs each (default: 3)")
    common.add_argument(
        "--json", type=argparse.FileType("w"), metavar="FILE", help="also write every run to FILE"
    )
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(required=True)

    compared = argparse.ArgumentParser(add_help=False, parents=[common])
    compared.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    compared.add_argument(
        "--peers", nargs="*", choices=PEERS, default=list(PEERS), help="name none to run alone"
    )
    compared.add_argument(
        "--references",
        nargs="*",
        choices=REFERENCES,
        help="rows that are no peers (default: all on `large`, elsewhere the first three)",
    )
    compared.add_argument(
        "--timeout", type=_positive, metavar="SECONDS", help="stop a peer's process after this long"
    )

    sub = commands.add_parser(
        "all", parents=[compared], help="compare, scan and lookup (the default)"
    )
    sub.set_defaults(run=everything)

    sub = commands.add_parser("compare", parents=[compared], help="against the peers")
    sub.set_defaults(run=compare)

    sub = commands.add_parser("scan", parents=[common], help="Spark's scan of the output")
    sub.add_argument("--workloads", nargs="+", choices=SCANNED, default=SCANNED)
    sub.set_defaults(run=scan)

    sub = commands.add_parser("lookup", parents=[common], help="a lookup by key, before and after")
    sub.add_argument("--tables", nargs="+", choices=LOOKUP_TABLES, default=list(LOOKUP_TABLES))
    sub.set_defaults(run=lookup)

    sub = commands.add_parser(
        "concurrency", parents=[common], help="max_concurrent_groups against the number of groups"
    )
    sub.add_argument("--limits", nargs="+", type=_positive, default=STEPS)
    sub.add_argument("--groups", nargs="+", type=_positive, default=STEPS)
    sub.set_defaults(run=concurrency)

    sub = commands.add_parser("commit", parents=[common], help="a commit's time and memory")
    sub.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    sub.set_defaults(run=commit)

    sub = commands.add_parser("directory", parents=[common], help="plain folders, beside DuckDB")
    sub.add_argument("--parts", nargs="+", choices=DIRECTORY_PARTS, default=DIRECTORY_PARTS)
    sub.set_defaults(run=directory)

    sub = commands.add_parser("maintenance", parents=[common], help="each step, beside Spark")
    sub.add_argument("--parts", nargs="+", choices=MAINTENANCE_STEPS, default=[*MAINTENANCE_STEPS])
    sub.set_defaults(run=maintenance)

    sub = commands.add_parser("upserts", parents=[common], help="the light tier on a 1 GB table")
    sub.add_argument("--parts", nargs="+", choices=UPSERT_PARTS, default=UPSERT_PARTS)
    sub.set_defaults(run=upserts)

    sub = commands.add_parser("procedures", parents=[common], help="repartitioning and statistics")
    sub.add_argument("--parts", nargs="+", choices=CALLS, default=list(CALLS))
    sub.set_defaults(run=procedures)

    sub = commands.add_parser("memory", help="peak resident memory against the budget")
    sub.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    sub.set_defaults(run=memory)

    sub = commands.add_parser("lake", parents=[common], help="health and idle runs, on many tables")
    sub.add_argument("--tables", type=_positive, default=1_000, help="and ten times as many")
    sub.set_defaults(run=lake)

    sub = commands.add_parser("fleet", help="loading and ticks, with many tables or partitions")
    sub.add_argument("--parts", nargs="+", choices=FLEET_PARTS, default=FLEET_PARTS)
    sub.add_argument("--tables", type=_positive, default=1_000)
    sub.add_argument("--partitions", type=_positive, default=40_000, help="of the wide table")
    sub.add_argument(
        "--json", type=argparse.FileType("w"), metavar="FILE", help="also write the figures to FILE"
    )
    sub.set_defaults(run=fleet)

    sub = commands.add_parser("soak", help="the daemon beside a streaming writer")
    sub.add_argument("--minutes", default="20")
    sub.set_defaults(run=soak)

    has_command = argv and argv[0] in {*commands.choices, "-h", "--help"}
    return parser.parse_args(argv if has_command else ["all", *argv])


def main(argv: Sequence[str]) -> int:
    args = _parse(argv)
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", DAGSTER_DISABLE_TELEMETRY="1")
    # Unwind as on Ctrl-C, so that no runner or server outlives us.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    by_workload = args.run(args)
    _write_json(by_workload, args)
    return int(_is_ours_at_fault(by_workload))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
