"""What a commit costs: a retry, a first attempt on slow storage, and memory.

Every commit runs as Dagster's would: from the staged record, with nothing else of the plan's.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table import Table

from benchmarks.results import Figure
from benchmarks.suites.commit_tables import WHERE, build, load, one_row
from benchmarks.usage import output_and_usage
from compaction_assets import Policy, prepare
from compaction_assets.iceberg.target import IcebergTarget
from compaction_assets.report import Report
from compaction_assets.staging import committing, recovery
from compaction_assets.staging.records import StagingArea

LATENCY_SECONDS = 0.02


class _Staged:
    """A table with a staged rewrite, which can be put back after each commit."""

    def __init__(self, folder: Path, **shape: int) -> None:
        self.folder, self._inputs = folder, shape["inputs"]
        table = build(folder, **shape)
        prepare(table, Policy(where=WHERE))
        staging = Path(table.location(), "_compaction")
        self._saved = {p: p.read_bytes() for p in (folder / "catalog.db", *staging.iterdir())}

    def restored(self) -> Table:
        for path, content in self._saved.items():
            path.write_bytes(content)
        return load(self.folder)

    def check(self, report: Report) -> None:
        if (report.work.files_removed, report.work.rows_written) != (self._inputs, self._inputs):
            raise AssertionError(f"The commit did not take every input: {report}")


class _Overtaken:
    """A catalog in which an append gets in just ahead of the first commit."""

    def __init__(self, table: Table) -> None:
        self._catalog, self._rival = table.catalog, table.catalog.load_table(table.name())
        self._rejected_at: float | None = None
        self._loading_seconds = self.retry_seconds = 0.0

    def load_table(self, name: Any) -> Table:
        started = time.perf_counter()
        table = self._catalog.load_table(name)
        self._loading_seconds += time.perf_counter() - started
        return table

    def commit_table(self, *request: Any) -> Any:
        if self._rejected_at is not None:
            self.retry_seconds = time.perf_counter() - self._rejected_at - self._loading_seconds
            return self._catalog.commit_table(*request)
        self._rival.append(one_row(self._rival, 0))
        try:
            return self._catalog.commit_table(*request)
        finally:
            self._rejected_at, self._loading_seconds = time.perf_counter(), 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._catalog, name)


class _SlowFileIO(PyArrowFileIO):
    """Each file that is read, written, looked for or deleted costs one delay."""

    def new_input(self, location: str) -> Any:
        time.sleep(LATENCY_SECONDS)
        return super().new_input(location)

    def new_output(self, location: str) -> Any:
        time.sleep(LATENCY_SECONDS)
        return super().new_output(location)

    def delete(self, location: Any) -> None:
        time.sleep(LATENCY_SECONDS)
        super().delete(location)


def _committer(table: Table) -> Callable[[], Report]:
    store = StagingArea(IcebergTarget.open(table, Policy()))
    records = recovery.survey(store, "main").staged
    return lambda: committing.commit(store, records)


def _retry(folder: Path, repeats: int) -> Iterator[Figure]:
    for manifests, limit_ms in ((500, 100), (5000, 500)):
        staged = _Staged(folder / str(manifests), manifests=manifests, entries_each=10, inputs=50)
        times_ms = []
        for _ in range(repeats):
            table = staged.restored()
            table.catalog = catalog = _Overtaken(table)
            report = _committer(table)()
            staged.check(report)
            if report.commit.attempts != 2:
                raise AssertionError(f"Expected one retry: {report.commit}")
            times_ms.append(1000 * catalog.retry_seconds)
        median = statistics.median(times_ms)
        name = f"Retry after an append, {manifests:,} manifests"
        yield Figure(name, f"{median:.0f} ms", f"under {limit_ms} ms", median < limit_ms)


def _first_attempt(folder: Path, repeats: int) -> Iterator[Figure]:
    for entries_each, inputs in ((10, 500), (100, 50), (100, 500)):
        staged = _Staged(
            folder / f"{entries_each}-{inputs}",
            manifests=500,
            entries_each=entries_each,
            inputs=inputs,
        )
        table, io = staged.restored(), _SlowFileIO()
        manifests = table.current_snapshot().manifests(table.io)
        started = time.perf_counter()
        for manifest in manifests:
            manifest.fetch_manifest_entry(io)
        one_by_one = time.perf_counter() - started
        times = []
        for _ in range(repeats):
            table = staged.restored()
            table.io = io
            commit = _committer(table)
            started = time.perf_counter()
            staged.check(commit())
            times.append(time.perf_counter() - started)
        median = statistics.median(times)
        yield Figure(
            f"Commit at 20 ms a request, 500 manifests of {entries_each}, {inputs} with inputs",
            f"{median:.2f} s; one by one {one_by_one:.1f} s ({one_by_one / median:.1f}x)",
            "10x or more",
            one_by_one >= 10 * median,
        )


def _memory(folder: Path, _: int) -> Iterator[Figure]:
    peaks = []
    for entries_each in (100, 1000):
        staged = _Staged(
            folder / str(entries_each), manifests=500, entries_each=entries_each, inputs=500
        )
        _, usage = output_and_usage([sys.executable, "-m", __name__, staged.folder])
        peaks.append(usage["peak_rss_bytes"] / 1e6)
    small, large = peaks
    yield Figure(
        "Peak memory, 50,000 and 500,000 entries, every manifest with an input",
        f"{small:.0f} MB and {large:.0f} MB ({large / small - 1:+.0%})",
        "within 20%",
        large <= 1.2 * small,
    )


PARTS = {"retry": _retry, "first-attempt": _first_attempt, "memory": _memory}


def measure_commit(parts: Iterable[str], repeats: int) -> Iterator[Figure]:
    for part in parts:
        with tempfile.TemporaryDirectory(prefix="commit-benchmark-") as folder:
            yield from PARTS[part](Path(folder), repeats)


if __name__ == "__main__":
    # The process whose memory is measured.
    sys.exit(_committer(load(Path(sys.argv[1])))().snapshot_id is None)
