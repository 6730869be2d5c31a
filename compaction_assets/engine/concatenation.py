"""Concatenate sources into files of the target size, keeping the order of their rows."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Protocol

from pyiceberg.io import FileIO

from compaction_assets import storage
from compaction_assets.parquet.compiled import library
from compaction_assets.parquet.format import structs
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.input_file import InputFile, fetch
from compaction_assets.parquet.read.reader import SchemaCache, SourceReader
from compaction_assets.parquet.read.source import Source, reading
from compaction_assets.parquet.transcoding.scanner import Scanner
from compaction_assets.parquet.transcoding.transcoder import Transcoder
from compaction_assets.parquet.write.assembler import Assembler
from compaction_assets.parquet.write.encoder import Encoder
from compaction_assets.parquet.write.output import OutputFormat, WrittenFile
from compaction_assets.parquet.write.row_group import Segment
from compaction_assets.parquet.write.segments import COPIED, Segmenter, is_mostly_copied

_WORTH_A_THREAD_BYTES = 2**18
_AMPLE_WORK_BYTES = 2**27

_Stream = Iterator[Segment]
Locator = Callable[[str], str]
"""Gives the location for a file name."""


class NextLocation(Protocol):
    def __call__(self, locate: Locator = ...) -> str:
        """For one more output, in the group's own folder unless `locate` is given."""


class FanOut(Protocol):
    """Sends rows to other partitions, which it numbers from 0 as it meets them."""

    def numbers(self, arrays: Mapping[int, Any]) -> Any:
        """Each row's partition as an int32 array, given all the output's columns."""

    def locator(self, number: int) -> Locator: ...

    def key_of(self, location: str) -> str:
        """The partition of a location that a locator gave."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """One group's rewrite. On an error, the caller removes the locations that it gave out."""

    io: FileIO
    sources: Sequence[Source]
    format: OutputFormat
    next_location: NextLocation
    limits: Limits
    target_file_bytes: int
    heartbeat: Callable[[int], None]
    is_tight: Callable[[], bool] = lambda: False
    """Whether real memory is near the budget."""
    fan_out: FanOut | None = None

    def encoder_like(self, first: SourceReader) -> Encoder:
        """Where the table does not say, follow the first input, so its readers can read ours."""
        # Asking pyarrow for a damaged chunk's metadata would abort the process.
        stored = [chunk for group in first.footer.row_groups[:1] for chunk in group.columns]
        chunks = [chunk.meta_data for chunk in stored[:100] if chunk.meta_data]
        codec = structs.CODECS.get(chunks[0].codec) if chunks else None
        codec = self.format.codec or (codec if codec in ("gzip", "snappy", "brotli") else "zstd")
        old_names = not any(structs.RLE_DICTIONARY in chunk.encodings for chunk in chunks)
        return Encoder(
            replace(self.format, codec=codec),
            self.live_rows,
            old_names=old_names,
            is_thrifty=self.limits.work_bytes < _AMPLE_WORK_BYTES,
        )

    @property
    def live_rows(self) -> int:
        return sum(source.live_rows() for source in self.sources)

    def scanner_for(self, encoder: Encoder) -> Scanner | None:
        loops = library.load(self.heartbeat, may_compile=self.limits.may_compile)
        chunk_bytes = self.limits.transcoding_bytes // self.limits.transcoding_threads
        return Scanner(loops, encoder, chunk_bytes) if loops else None

    def write(
        self, encoder: Encoder, segments: Iterable[Segment], scanner: Scanner | None = None
    ) -> tuple[WrittenFile, ...]:
        """`scanner` is the one that found the segments' stored pages, if they have any."""
        transcoder = None
        if scanner:
            transcoder = Transcoder(scanner, encoder, self.limits, self.target_file_bytes)
        try:
            return self.assemble(encoder, segments, self.next_location, self.live_rows, transcoder)
        finally:
            if transcoder:
                transcoder.close()

    def assemble(
        self,
        encoder: Encoder,
        segments: Iterable[Segment],
        next_location: Callable[[], str],
        rows: int,
        transcoder: Transcoder | None = None,
    ) -> tuple[WrittenFile, ...]:
        assembler = Assembler(
            self.io,
            encoder,
            self.limits,
            next_location,
            transcoder,
            target_file_bytes=self.target_file_bytes,
            expected_rows=rows,
        )
        try:
            for segment in segments:
                assembler.add(segment)
                del segment
                if self.is_tight():
                    assembler.shed()
                self.heartbeat(0)
            assembler.finish()
        except BaseException:
            assembler.abort()
            raise
        return tuple(assembler.files)


@dataclass(frozen=True, slots=True)
class Merged:
    files: tuple[WrittenFile, ...]
    bytes_copied: int = 0
    bytes_not_copied: Mapping[str, int] = field(default_factory=dict)
    """By the reason."""
    runs: int = 0
    peak_fan_in: int = 0


def concatenate(job: Job, *, copy_pages: bool) -> Merged:
    limits, schemas = job.limits, SchemaCache()
    size_bytes = sum(source.size_bytes for source in job.sources)
    fates: Counter[str] = Counter()

    def stream_of(source: Source, file: InputFile, own_fates: Counter[str]) -> _Stream:
        def open_reader() -> SourceReader:
            if not readers:
                readers.append(SourceReader(source, file, limits, schemas))
            return readers[0]

        readers = [opened.pop(source.location)] if source.location in opened else []
        with closing(file):
            yield from segmenter.segments(source, file, open_reader, own_fates)

    def start(fetched: tuple[Source, InputFile]) -> tuple[_Stream, Counter[str]]:
        """Makes the first segment, which for most inputs is the only one."""
        own_fates: Counter[str] = Counter()
        stream = stream_of(*fetched, own_fates)
        made = [first] if (first := next(stream, None)) else []
        return chain((made.pop() for _ in range(len(made))), stream), own_fates

    def in_order(started: Iterator[tuple[_Stream, Counter[str]]]) -> Iterator[Segment]:
        for source, (stream, own_fates) in zip(job.sources, started, strict=True):
            yield from stream
            fates.update(own_fates)
            job.heartbeat(source.size_bytes)

    with closing(fetch(job.io, job.sources, limits)) as files:
        source, file = next(files)
        with reading(source.location):
            opened = {source.location: SourceReader(source, file, limits, schemas)}
            encoder = job.encoder_like(opened[source.location])
            transcodes = copy_pages and limits.transcoding_threads > 0
            transcodes = transcodes and not is_mostly_copied(opened[source.location], encoder)
        scanner = job.scanner_for(encoder) if transcodes else None
        fits_one_file = size_bytes <= job.target_file_bytes
        segmenter = Segmenter(
            encoder=encoder,
            limits=limits,
            copy_pages=copy_pages,
            scanner=scanner,
            max_whole_bytes=math.inf if fits_one_file else 0.4 * job.target_file_bytes,
        )
        # Tiny files cost interpreter time, which threads would only fight over.
        is_threaded = limits.threads > 1 and size_bytes >= _WORTH_A_THREAD_BYTES * len(job.sources)
        fetched = chain(iter([(source, file)]), files)
        del file
        ahead = limits.threads + 1 if is_threaded else 1
        with closing(storage.concurrently(start, fetched, ahead)) as started:
            written = job.write(encoder, in_order(started), scanner)
    return Merged(written, fates.pop(COPIED, 0), dict(sorted((+fates).items())))
