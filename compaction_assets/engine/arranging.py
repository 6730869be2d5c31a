"""Write a group's rows in the order that its policy asks for."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from threading import Lock
from typing import Any

import pyarrow as pa
from pyroaring import BitMap64

from compaction_assets import storage
from compaction_assets.engine import verification
from compaction_assets.engine.concatenation import Job, Merged, concatenate
from compaction_assets.engine.keyed_rows import KeyedRows, sorted_range, values_of
from compaction_assets.engine.labels import Labels, TooManyLabelsError
from compaction_assets.engine.ordering import Arrangement, SortKey, starts_of_ties
from compaction_assets.engine.partitioned import write_partitions
from compaction_assets.engine.runs import KeyRange, runs_of
from compaction_assets.engine.sorter import Run, Sorter, fan_in_limit, merge_bytes
from compaction_assets.engine.zorder import z_values
from compaction_assets.errors import CompactionError
from compaction_assets.parquet.read.input_file import fetch
from compaction_assets.parquet.read.mask import bitmap_of
from compaction_assets.parquet.read.reader import Batch, SchemaCache, SourceReader, scan
from compaction_assets.parquet.read.source import reading
from compaction_assets.parquet.write.encoder import Encoder
from compaction_assets.parquet.write.output import WrittenFile
from compaction_assets.parquet.write.row_group import Segment
from compaction_assets.policy import Policy

_REORDERED = "rows were reordered"
# Small, so that little of an unsorted file is read before it is found out.
_SURVEY_BYTES = 2**16
_TELLING_FILES = 8
_WORTH_LABELS_ROWS, _SAMPLE_BYTES = 100_000, 2**19


def write_arranged(job: Job, arrangement: Arrangement, policy: Policy) -> Merged:
    if arrangement.strategy == "binpack" and not job.fan_out:
        result = concatenate(job, copy_pages=policy.copy_pages)
        expected: Iterator[Batch] = chain.from_iterable(scan(job.io, job.sources, job.limits))
    else:
        # Threads would hold a second row group, in memory that sorting needs.
        threads, job = job.limits.threads, replace(job, limits=replace(job.limits, threads=1))
        declared = arrangement.sorting_columns(job.format.schema)
        job = replace(job, format=replace(job.format, sorting_columns=declared))
        ordered = _OrderedRows(job, arrangement, threads if job.fan_out else 1)
        with closing(fetch(job.io, job.sources[:1], job.limits)) as files:
            source, file = next(files)
            with closing(file), reading(source.location):
                encoder = job.encoder_like(SourceReader(source, file, job.limits, SchemaCache()))
        del file
        written = ordered.write(encoder)
        size_bytes = sum(source.size_bytes for source in job.sources)
        job.heartbeat(size_bytes)
        result = Merged(written, 0, {_REORDERED: size_bytes})
        if arrangement.keys:
            result = replace(result, runs=ordered.runs, peak_fan_in=ordered.sorter.peak_fan_in)
        expected = ordered.each_row_once()
    for output in result.files:
        verification.check_footer(job.io, output)
        storage.start_sync(output.location)
    if policy.verify == "content":
        verification.check_content(
            job.io, result.files, expected, job.limits, job.heartbeat, job.sources[0].relabel
        )
    return result


class _OrderedRows:
    def __init__(self, job: Job, arrangement: Arrangement, threads: int) -> None:
        self._job, self._threads, self.runs = job, threads, 0
        self._counting = Lock()
        is_z = arrangement.strategy == "zorder"
        self._keys = [SortKey(0)] if is_z else arrangement.keys
        key_values = z_values(job, arrangement.keys) if is_z else values_of(self._keys)
        if fan_out := job.fan_out:
            within, self._keys = key_values, [SortKey(0), *self._keys]

            def key_values(arrays: Mapping[int, Any]) -> list[Any]:
                return [fan_out.numbers(arrays), *within(arrays)]

        self._is_sorted, self._partition_rows = bool(arrangement.keys), Counter[int]()
        width = len(job.format.schema)
        self._rows = KeyedRows(job, key_values, range(width), keep=True)
        self.sorter = Sorter(
            [*self._keys, SortKey(0)],
            job.limits,
            fan_in_limit(job.limits, width),
            job.heartbeat,
            job.is_tight,
        )
        live = [index for index, source in enumerate(job.sources) if source.live_rows()]
        self._unsorted, self._chains = live, list[list[int]]()
        if not (is_z or fan_out):
            ranges = _sorted_ranges(job, self._keys, live)
            self._unsorted = [index for index in live if index not in ranges]
            in_order = list(ranges)
            runs = runs_of([ranges[index] for index in in_order])
            self._chains = [[in_order[n] for n in run] for run in runs]
        self._labels = Labels()
        # Sorted inputs are read while outputs are written, when it is too late to start again.
        if job.live_rows >= _WORTH_LABELS_ROWS and not self._chains:
            limits = replace(job.limits, batch_bytes=min(job.limits.batch_bytes, _SAMPLE_BYTES))
            samples = [next(rows) for rows in self._rows.of([live[0], live[-1]], limits)]
            first = len(self._keys) + 1
            self._labels = Labels(samples, range(first, first + width))

    def write(self, encoder: Encoder) -> tuple[WrittenFile, ...]:
        job = self._job
        if not job.fan_out:
            return job.write(encoder, self._segments(self._batches()))
        batches = self._batches()
        return write_partitions(
            job, encoder, batches, self._segments, self._partition_rows, self._threads
        )

    def _segments(self, batches: Run) -> Iterator[Segment]:
        previous = None
        for batch in batches:
            keys = batch.columns[: len(self._keys)]
            yield Segment(
                *self._values(self._labels.as_dictionaries(batch)),
                may_start_file=starts_of_ties(keys, previous) if self._is_sorted else None,
            )
            previous = [column.take([len(column) - 1]) for column in keys]

    def each_row_once(self) -> Iterator[Batch]:
        """The same rows again, with proof that sorting neither lost nor doubled one."""
        seen, rows = BitMap64(), 0
        for batch in self._batches():
            seen |= bitmap_of(batch.column(len(self._keys)).to_numpy())
            rows += len(batch)
            yield self._values(self._labels.as_text(batch))
        if not len(seen) == rows == self._job.live_rows:
            raise CompactionError(
                f"Sorting gave {len(seen):,} of {self._job.live_rows:,} rows. The rewrite was "
                "dropped and no data was changed. Please report this."
            )

    def _values(self, columns: Sequence[pa.Array]) -> Batch:
        return len(columns[0]), dict(enumerate(columns[len(self._keys) + 1 :]))

    def _batches(self) -> Run:
        limits = self._job.limits
        runs = self._sorted_runs()
        self.runs = len(runs) + len(self._chains)
        share = merge_bytes(limits) // max(1, min(self.runs, self.sorter.fan_in))
        return self.sorter.merged(runs + [self._chained(inputs, share) for inputs in self._chains])

    def _sorted_runs(self) -> list[Run]:
        """Each thread sorts a stretch of the inputs, in its part of the memory."""
        threads, inputs = self._threads, self._unsorted
        stretches = [
            inputs[len(inputs) * n // threads : len(inputs) * (n + 1) // threads]
            for n in range(threads)
        ]

        def runs_of_stretch(some: Sequence[int]) -> list[Run]:
            unsorted = chain.from_iterable(self._rows.of(some, self._job.limits))
            return self.sorter.runs_of(map(self._prepared, unsorted), 1 / threads)

        while True:
            self._partition_rows.clear()
            try:
                return list(chain(*storage.concurrently(runs_of_stretch, stretches)))
            except TooManyLabelsError:
                self._labels = Labels()

    def _prepared(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        if self._job.fan_out:
            numbers, counts = batch[0].value_counts().flatten()
            with self._counting:
                self._partition_rows.update(
                    dict(zip(numbers.tolist(), counts.tolist(), strict=True))
                )
        return self._labels.coded(batch)

    def _chained(self, inputs: Sequence[int], share_bytes: int) -> Run:
        """Opens a file only when the one before it is drained."""
        limits = self._job.limits
        limits = replace(
            limits,
            batch_bytes=min(limits.batch_bytes, share_bytes // 4),
            read_ahead_bytes=min(limits.read_ahead_bytes, share_bytes // 4),
        )
        for index in inputs:
            yield from chain.from_iterable(self._rows.of([index], limits))


def _sorted_ranges(job: Job, keys: Sequence[SortKey], inputs: Sequence[int]) -> dict[int, KeyRange]:
    """Of the inputs that are found to be in order. Metadata is never trusted for that."""
    rows = KeyedRows(job, values_of(keys), sorted({key.column for key in keys}), keep=False)
    limits = replace(job.limits, batch_bytes=min(job.limits.batch_bytes, _SURVEY_BYTES))

    def survey(some: Sequence[int]) -> dict[int, KeyRange]:
        found = (sorted_range(keys, batches) for batches in rows.of(some, limits))
        return {index: range for index, range in zip(some, found, strict=True) if range}

    small = [n for n in inputs if job.sources[n].size_bytes < job.limits.batch_bytes // 4]
    sample = small[:: len(small) // _TELLING_FILES + 1]
    ranges = survey(sample)
    # Opening a small file twice costs about as much as sorting it does.
    passed_over = set(sample if ranges else small)
    ranges |= survey([index for index in inputs if index not in passed_over])
    return dict(sorted(ranges.items()))
