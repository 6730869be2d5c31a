"""Concatenate sources into files of the target size, keeping the order of their rows."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain

from pyiceberg.io import FileIO

from compaction_assets import storage
from compaction_assets.parquet.assembler import Assembler
from compaction_assets.parquet.encoder import Encoder
from compaction_assets.parquet.input_file import InputFile, fetch
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.output import OutputFormat, WrittenFile
from compaction_assets.parquet.reader import SchemaCache, SourceReader
from compaction_assets.parquet.row_group import Segment
from compaction_assets.parquet.segments import COPIED, Segmenter
from compaction_assets.parquet.source import Source, reading

_WORTH_A_THREAD_BYTES = 2**18


@dataclass(frozen=True, slots=True)
class Merged:
    files: tuple[WrittenFile, ...]
    bytes_copied: int = 0
    bytes_not_copied: Mapping[str, int] = field(default_factory=dict)
    """By the reason."""


def merge(
    io: FileIO,
    sources: Sequence[Source],
    format: OutputFormat,
    next_location: Callable[[], str],
    limits: Limits,
    *,
    target_file_bytes: int,
    copy_pages: bool,
    heartbeat: Callable[[int], None],
) -> Merged:
    """On an error every stream is closed, and the caller removes the locations it gave out."""
    rows = sum(source.live_rows() for source in sources)
    size_bytes = sum(source.size_bytes for source in sources)
    schemas = SchemaCache()
    with closing(fetch(io, sources, limits)) as files:
        source, file = next(files)
        with reading(source.location):
            first = SourceReader(source, file, limits, schemas)
            encoder = encoder_like(first, format, rows)
        fits_one_file = size_bytes <= target_file_bytes
        segmenter = Segmenter(
            encoder=encoder,
            limits=limits,
            copy_pages=copy_pages,
            max_whole_bytes=math.inf if fits_one_file else 0.4 * target_file_bytes,
        )
        fates = {source.location: Counter[str]() for source in sources}
        opened = {source.location: first}
        del first

        def segments_of(source: Source, file: InputFile) -> Iterator[Segment]:
            with closing(file):
                with reading(source.location):
                    reader = opened.pop(source.location, None)
                    reader = reader or SourceReader(source, file, limits, schemas)
                yield from segmenter.segments(reader, fates[source.location])

        # Tiny files cost interpreter time, which threads would only fight over.
        threads = limits.threads if size_bytes >= _WORTH_A_THREAD_BYTES * len(sources) else 1
        streams = (segments_of(*item) for item in chain([(source, file)], files))
        assembler = Assembler(
            io,
            encoder,
            limits,
            next_location,
            target_file_bytes=target_file_bytes,
            expected_rows=rows,
        )
        try:
            with closing(_started(streams, threads)) as started:
                for planned, segments in zip(sources, started, strict=True):
                    for segment in segments:
                        assembler.add(segment)
                        heartbeat(0)
                    heartbeat(planned.size_bytes)
            assembler.finish()
        except BaseException:
            assembler.abort()
            raise
    total = sum(fates.values(), Counter[str]())
    return Merged(tuple(assembler.files), total.pop(COPIED, 0), dict(sorted(total.items())))


def encoder_like(first: SourceReader, format: OutputFormat, expected_rows: int) -> Encoder:
    """Where the table does not say, follow the first input, so that its readers can read ours."""
    metadata = first.metadata
    leaves = range(min(metadata.num_columns, 100) if metadata.num_row_groups else 0)
    chunks = [metadata.row_group(0).column(leaf) for leaf in leaves]
    codec = chunks[0].compression.lower() if chunks else None
    codec = format.codec or (codec if codec in ("gzip", "snappy", "brotli") else "zstd")
    old_names = not any("RLE_DICTIONARY" in chunk.encodings for chunk in chunks)
    return Encoder(replace(format, codec=codec), expected_rows, old_names=old_names)


def _started(
    streams: Iterator[Iterator[Segment]], threads: int
) -> storage.Results[Iterator[Segment]]:
    """The streams in order, each with its first segment made ahead of time on another thread."""

    def start(stream: Iterator[Segment]) -> Iterator[Segment]:
        made = [segment] if (segment := next(stream, None)) else []
        return chain((made.pop() for _ in range(len(made))), stream)

    return storage.concurrently(start, streams, threads + 1 if threads > 1 else 1)
