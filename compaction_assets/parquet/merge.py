"""Concatenate sources into files of the target size, keeping the order of their rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from pyiceberg.io import FileIO

from compaction_assets.parquet.assembler import Assembler
from compaction_assets.parquet.output import OutputFormat, WrittenFile
from compaction_assets.parquet.source import Source, SourceReader, open_source


@dataclass(frozen=True, slots=True)
class Merged:
    files: tuple[WrittenFile, ...]
    rows_dropped: int


def merge(
    io: FileIO,
    sources: Iterable[Source],
    format: OutputFormat,
    next_location: Callable[[], str],
    *,
    target_file_bytes: int,
    input_rows: int,
    heartbeat: Callable[[int], None],
) -> Merged:
    """On an error every stream is closed, and the caller removes the locations it gave out."""
    assembler = None
    try:
        for source in sources:
            with open_source(io, source) as reader:
                if assembler is None and source.rows:
                    assembler = Assembler(
                        io,
                        replace(format, codec=format.codec or _codec_of(reader)),
                        next_location,
                        target_file_bytes=target_file_bytes,
                        expected_rows=input_rows,
                    )
                for batch in reader.batches(format.schema):
                    assert assembler is not None
                    assembler.add(batch)
                    heartbeat(0)
            heartbeat(source.size_bytes)
        if assembler is None:
            return Merged((), 0)
        assembler.finish()
        return Merged(tuple(assembler.files), 0)
    except BaseException:
        if assembler:
            assembler.abort()
        raise


def _codec_of(reader: SourceReader) -> str:
    codec = reader.metadata.row_group(0).column(0).compression.lower()
    return codec if codec in ("gzip", "snappy", "brotli") else "zstd"
