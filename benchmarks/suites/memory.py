"""Show that the memory budget holds. Each run has a fresh process, and its rows are checked."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from benchmarks.contents import Contents
from benchmarks.suites import commit_tables
from benchmarks.suites.memory_growth import folder_cpu_seconds, grow_sorted
from benchmarks.suites.memory_million import maintenance_runs
from benchmarks.suites.memory_rows import contents_of
from benchmarks.suites.memory_run import Usage, in_fresh_process
from benchmarks.suites.memory_tables import (
    DeletedKeys,
    Documents,
    Embeddings,
    Labels,
    LongStrings,
    OneRowFiles,
    OverlappingEmbeddings,
    Wide,
)
from benchmarks.suites.memory_uneven import (
    ManyDeleteFiles,
    ManyPartitions,
    NewlyPartitioned,
    Prose,
    RandomTable,
    Tenants,
    UnevenLists,
)
from benchmarks.workloads.lake import Lake
from benchmarks.workloads.registry import LARGE, SHUFFLED, Workload
from compaction_assets_tests.kit import CACHE

MIB = 2**20
_TIGHT, _SMALL, _MEDIUM = 400 * MIB, 512 * MIB, 1024 * MIB
_DOCUMENTS = Documents(name="memory-xml", files=72)
_STRINGS = LongStrings(name="memory-strings", files=6, rows_per_file=444)
_LARGE_REPEATS = 5
_RANDOM_TABLES = 200
_ALWAYS_GIVEN = ("memory_budget", "rewrite_all")


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    case: str
    budget_bytes: int = 0
    peak_bytes: int = 0
    expected_bytes: int | None = None
    seconds: float | None = None
    cpu_seconds: float | None = None
    has_right_rows: bool
    also: str = ""
    also_holds: bool = True

    @property
    def is_met(self) -> bool:
        return self.has_right_rows and self.also_holds and self.peak_bytes <= self.budget_bytes


class _Lake(Lake):
    def contents(self, scans: int = 1) -> Contents:
        return contents_of(self.table())

    def is_compacted(self) -> bool:
        found = self.contents()
        return found.has_rows_of(self.original) and found.files < self.original.files


def _outcome(case: str, usage: Usage, has_right_rows: bool) -> Outcome:
    return Outcome(
        case=case,
        budget_bytes=usage.budget_bytes,
        peak_bytes=usage.peak_bytes,
        expected_bytes=usage.expected_bytes,
        seconds=usage.seconds,
        cpu_seconds=usage.cpu_seconds,
        has_right_rows=has_right_rows,
    )


def _compact(case: str, table: Workload | _Lake, budget: int | None, **options: Any) -> Outcome:
    lake = table if isinstance(table, _Lake) else _Lake(table)
    with lake.pristine():
        usage = in_fresh_process(
            "compact", lake.catalog_file, lake.warehouse, memory_budget=budget, **options
        )
        return _outcome(case, usage, lake.is_compacted())


def _slowdown(outcome: Any, base: Any) -> tuple[float, float, str]:
    wall, cpu = outcome.seconds / base.seconds, outcome.cpu_seconds / base.cpu_seconds
    return wall, cpu, f"{wall:.2f} times the time ({cpu:.2f} in CPU)"


def _xml_in_groups() -> Iterator[Outcome]:
    lake = _Lake(_DOCUMENTS)
    yield _compact("72 files of XML in 4 groups", lake, _SMALL, max_group_size="100MB")


def _ten_times() -> Iterator[Outcome]:
    lake = _Lake(_DOCUMENTS)
    bases = [_compact("72 files of XML", lake, _SMALL)]
    more = _compact("720 files of XML", Documents(name="memory-xml-720", files=720), _SMALL)
    # One short run is too noisy a yardstick for a long one.
    bases += [_compact("72 files of XML", lake, _SMALL) for _ in range(2)]
    base = _typical(bases)
    moved = more.peak_bytes / base.peak_bytes - 1
    _, cpu, time = _slowdown(more, base)
    yield base
    yield replace(
        more, also=f"peak {moved:+.0%}; {time}", also_holds=abs(moved) < 0.2 and cpu <= 13
    )


def _strings() -> Iterator[Outcome]:
    yield _compact("1 MiB strings", _STRINGS, _SMALL)
    bare = replace(_STRINGS, name="memory-strings-bare", size_statistics=False)
    yield _compact("1 MiB strings, no size statistics", bare, _SMALL)


def _past_2_gib() -> Iterator[Outcome]:
    chunks = LongStrings(name="memory-2gib", files=2, rows_per_file=36_000, value_bytes=2**16)
    lake = _Lake(chunks)
    yield _compact("Column chunks of 2.2 GiB", lake, _SMALL, min_input_files=2)
    options = {"min_input_files": 2, "verify": "content"}
    yield _compact("Column chunks of 2.2 GiB, verify=content", lake, _SMALL, **options)


def _wide() -> Iterator[Outcome]:
    base = _compact("8,500 columns", Wide(name="memory-8500", columns=8_500), _MEDIUM)
    wide = _compact("34,000 columns", Wide(name="memory-34000", columns=34_000), _MEDIUM)
    wall, cpu, time = _slowdown(wide, base)
    yield base
    yield replace(wide, also=time, also_holds=max(wall, cpu) <= 5 and (wide.seconds or 0) < 60)


def _one_row_files() -> Iterator[Outcome]:
    yield _compact("20,000 one-row files", OneRowFiles(name="memory-rows", files=20_000), _SMALL)


def _deletes() -> Iterator[Outcome]:
    keys = DeletedKeys(name="memory-deletes", key_megabytes=2_048, rows=600_000)
    yield _compact("2 GiB of equality delete keys", keys, _SMALL)


def _labels() -> Iterator[Outcome]:
    yield _compact("60 million repeating labels", Labels(name="memory-labels", files=60), _SMALL)


def _embeddings() -> Iterator[Outcome]:
    vectors = Embeddings(name="memory-embeddings", files=24, rows_per_file=4_000)
    yield _compact("2,048-wide embeddings", vectors, _SMALL)


def _large() -> Iterator[Outcome]:
    lake = _Lake(LARGE)
    # Interleaved, so that a slow minute on the machine does not fall on one budget.
    pairs = [
        (_compact("`large`, default budget", lake, None), _compact("`large`", lake, _SMALL))
        for _ in range(_LARGE_REPEATS)
    ]
    base, small = map(_typical, zip(*pairs, strict=True))
    wall, cpu, time = _slowdown(small, base)
    yield base
    yield replace(small, also=time, also_holds=max(wall, cpu) <= 1.25)


def _sort(lake: _Lake, action: str, budget: int, **options: Any) -> tuple[Usage, bool]:
    """What it used, and whether it left the same rows in order."""
    with lake.pristine():
        options |= {"memory_budget": budget, "strategy": "sort", "sort_by": "id"}
        usage = in_fresh_process(action, lake.catalog_file, lake.warehouse, **options)
        return usage, action == "compact" and lake.is_sorted() and lake.is_compacted()


def _sorted_runs() -> Iterator[Outcome]:
    lake = _Lake(OverlappingEmbeddings(name="sorted-runs", files=44, rows_per_file=3_000))

    def both_ways(action: str) -> list[tuple[Usage, bool]]:
        return [_sort(lake, action, 768 * MIB, stream_per_file=each) for each in (False, True)]

    # Interleaved, so that a slow minute on the machine does not fall on one side.
    pairs = [both_ways("compact") for _ in range(3)]
    is_right = all(has_right_rows for pair in pairs for _, has_right_rows in pair)
    runs, streams = (_median([usage for usage, _ in side]) for side in zip(*pairs, strict=True))
    (runs_read, _), (streams_read, _) = both_ways("read")
    saved = 1 - runs_read.reader_bytes / streams_read.reader_bytes
    wall, cpu, time = _slowdown(runs, streams)
    yield replace(
        _outcome("44 sorted files, two deep", runs, is_right),
        also=(
            f"fan-in {runs.peak_fan_in}; readers hold {runs_read.reader_bytes / MIB:.0f} MiB, "
            f"{saved:.1%} less, in {time}, against one stream per file: fan-in "
            f"{streams.peak_fan_in}, readers {streams_read.reader_bytes / MIB:.0f} MiB, peak "
            f"{streams.peak_bytes / MIB:.0f} MiB, {streams.seconds:.1f} s "
            f"({streams.cpu_seconds:.1f} in CPU)"
        ),
        also_holds=runs.peak_fan_in == 2 and saved >= 0.9 and max(wall, cpu) <= 1 / 0.9,
    )


def _shuffled() -> Iterator[Outcome]:
    usage, is_right = _sort(_Lake(SHUFFLED), "compact", _SMALL)
    outcome = _outcome("Sorting `large-shuffled`", usage, is_right)
    yield replace(outcome, also=f"fan-in {usage.peak_fan_in}")


def _median(runs: Sequence[Any]) -> Any:
    """The median times, and the highest peak."""
    return replace(
        runs[0],
        peak_bytes=max(run.peak_bytes for run in runs),
        seconds=median(run.seconds for run in runs),
        cpu_seconds=median(run.cpu_seconds for run in runs),
    )


def _typical(runs: Sequence[Outcome]) -> Outcome:
    typical: Outcome = _median(runs)
    return replace(typical, has_right_rows=all(run.has_right_rows for run in runs))


def _dagster() -> Iterator[Outcome]:
    from benchmarks.suites.memory_dagster import step_peaks

    lake = _Lake(LARGE)
    with lake.pristine():
        options = {"memory_budget": "1GiB", "max_concurrent_groups": 2}
        peaks = step_peaks(lake.catalog_file, lake.warehouse, **options)
        at_once = [peak for step, peak in peaks.items() if step.startswith("rewrite")]
        yield Outcome(
            case="`large` through Dagster",
            budget_bytes=_MEDIUM,
            peak_bytes=max(sum(at_once), *peaks.values()),
            has_right_rows=lake.is_compacted(),
            also="steps of " + " and ".join(f"{peak / MIB:.0f}" for peak in at_once) + " MiB",
            also_holds=len(at_once) == 2,
        )


def _million() -> Iterator[Outcome]:
    folder = CACHE / "workloads" / "memory-million"
    built = folder / "built"
    if not built.exists() or built.read_text() != str(folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        commit_tables.build(folder, manifests=100, entries_each=10_000, inputs=100)
        built.write_text(str(folder))
    usage = in_fresh_process("plan", folder / "catalog.db", folder)
    yield _outcome("Planning a million files", usage, usage.files_planned == 1_000_000)


def _uneven() -> Iterator[Outcome]:
    tenants, by_x = _Lake(Tenants(name="memory-tenants")), {"strategy": "sort", "sort_by": "x"}
    for budget in (_TIGHT, 1000 * MIB):
        case = "Sorting by tenant, one of which has large documents"
        yield _compact(case, tenants, budget, strategy="sort", sort_by="tenant")
    yield _compact("Short lists with a run of long ones", UnevenLists(name="memory-lists"), _TIGHT)
    prose = Prose(name="memory-prose")
    yield _compact("Z-ordering text that expands", prose, _SMALL, strategy="zorder", sort_by="x,y")
    same = Prose(name="memory-same-key", same_key=0.9)
    yield _compact("Sorting where 90% of rows share a key", same, _TIGHT, **by_x)


def _many() -> Iterator[Outcome]:
    deletes = ManyDeleteFiles(name="memory-delete-files", delete_files=20_000)
    yield _compact("20,000 equality delete files", deletes, 381 * MIB)
    for count, columns, budget in ((3_000, 100, _TIGHT), (20_000, 3, 381 * MIB)):
        table = ManyPartitions(name=f"memory-{count}", partitions=count, columns=columns)
        case = f"{count:,} partitions of {columns} columns"
        yield _compact(case, table, budget, min_input_files=2)


def _fan_out() -> Iterator[Outcome]:
    lake = _Lake(NewlyPartitioned(name="memory-fan-out", partitions=10_000))
    with lake.pristine():
        usage = in_fresh_process(
            "compact", lake.catalog_file, lake.warehouse, memory_budget=_TIGHT, repartition=True
        )
        found = lake.contents()
    is_right = found.has_rows_of(lake.original) and found.files == 10_000
    yield _outcome("Repartitioning into 10,000 partitions", usage, is_right)


def random_outcome(table: RandomTable) -> Outcome:
    """A budget that is refused is raised to the one that the refusal names."""
    lake, options = _Lake(table), table.options
    try:
        with lake.pristine():
            usage = in_fresh_process(
                "compact", lake.catalog_file, lake.warehouse, raises_budget=True, **options
            )
            outcome = _outcome(table.name, usage, lake.contents().has_rows_of(lake.original))
    finally:
        shutil.rmtree(lake.catalog_file.parent)
    how = ", ".join(f"{k}={v}" for k, v in options.items() if k not in _ALWAYS_GIVEN)
    if 2 * usage.expected_bytes >= usage.peak_bytes:
        return replace(outcome, also=how)
    also = f"{how}; over twice the expected peak".lstrip("; ")
    return replace(outcome, also=also, also_holds=usage.may_take_more)


def _random() -> Iterator[Outcome]:
    return (random_outcome(RandomTable(seed=seed)) for seed in range(_RANDOM_TABLES))


def _maintenance() -> Iterator[Outcome]:
    return (_outcome(*run) for run in maintenance_runs(_SMALL, 1_000_000))


def _growth() -> Iterator[Outcome]:
    for strategy, keys in (("sort", "key"), ("zorder", "key,id")):
        writes, depth, is_right = grow_sorted(300, strategy=strategy, sort_by=keys)
        yield Outcome(
            case=f"300 rounds of appending and {strategy}",
            has_right_rows=is_right,
            also=f"compaction wrote each row {writes:.1f} times; at most {depth} deep",
            also_holds=writes <= 8 and depth <= 4,
        )
    # The first run pays for imports.
    _, (few, _), (many, is_right) = map(folder_cpu_seconds, (10, 100, 1_000))
    yield Outcome(
        case="1,000 file groups in one folder",
        cpu_seconds=many,
        has_right_rows=is_right,
        also=f"{many / few:.1f} times the CPU of 100",
        also_holds=many <= 12 * few,
    )


CASES: dict[str, Callable[[], Iterator[Outcome]]] = {
    "xml": _ten_times,
    "xml-groups": _xml_in_groups,
    "strings": _strings,
    "past-2-gib": _past_2_gib,
    "wide": _wide,
    "one-row-files": _one_row_files,
    "deletes": _deletes,
    "labels": _labels,
    "embeddings": _embeddings,
    "large": _large,
    "large-shuffled": _shuffled,
    "sorted-runs": _sorted_runs,
    "dagster": _dagster,
    "million": _million,
    "uneven": _uneven,
    "many": _many,
    "fan-out": _fan_out,
    "maintenance": _maintenance,
    "growth": _growth,
    "random": _random,
}

HEADINGS = ("Case", "Budget MiB", "Expected", "Peak", "Seconds", "CPU", "Rows", "Also", "Met")


def cells_of(outcome: Outcome) -> list[str]:
    sizes = outcome.budget_bytes, outcome.expected_bytes, outcome.peak_bytes
    return [
        outcome.case,
        *(f"{size / MIB:,.0f}" if size else "" for size in sizes),
        *(f"{time:.1f}" if time else "" for time in (outcome.seconds, outcome.cpu_seconds)),
        "right" if outcome.has_right_rows else "WRONG",
        outcome.also,
        "yes" if outcome.is_met else "NO",
    ]
