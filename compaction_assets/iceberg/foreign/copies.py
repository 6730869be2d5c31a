"""Scratch Parquet copies of ORC and Avro files, which then go the way of any other input."""

import os
from collections.abc import Iterator
from importlib import import_module
from itertools import islice
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace
from pyiceberg.io import FileIO

from compaction_assets.engine.scratch import using_scratch
from compaction_assets.errors import CompactionError, describe
from compaction_assets.iceberg.manifests.entries import Entry
from compaction_assets.model import Heartbeat
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.input_file import InputFile
from compaction_assets.parquet.read.source import BadFileError, reading

# Python's objects take several times the bytes of their values.
_OBJECT_OVERHEAD = 8
_MAX_BATCH_ROWS = 4096


class ParquetCopies:
    def __init__(self, io: FileIO, limits: Limits, heartbeat: Heartbeat) -> None:
        self._io, self._limits, self._heartbeat = io, limits, heartbeat
        self._paths: dict[str, str] = {}
        self._folder: TemporaryDirectory[str] | None = None

    def __enter__(self) -> "ParquetCopies":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not self._folder:
            return
        self._folder.cleanup()
        # A message must name the file that the user has.
        for location, path in self._paths.items() if isinstance(error, CompactionError) else ():
            assert error
            error.args = (str(error).replace(path, location),)

    def of(self, entry: Entry) -> Entry:
        """The entry itself, or one that points at its copy. Rows keep their positions."""
        if not entry.is_foreign:
            return entry
        if entry.location not in self._paths:
            with using_scratch(
                "Cannot convert files through the scratch folder", "lower max_group_size"
            ):
                self._folder = self._folder or TemporaryDirectory(prefix="compaction-")
                path = os.path.join(self._folder.name, f"{len(self._paths)}.parquet")
                self._paths[entry.location] = path
                self._write(path, self._tables(entry))
        path = self._paths[entry.location]
        return replace(entry, location=path, size_bytes=os.path.getsize(path), format="PARQUET")

    def _write(self, path: str, tables: Iterator[pa.Table]) -> None:
        held = [next(tables)]
        with pq.ParquetWriter(
            path, held[0].schema, compression="lz4", store_schema=False
        ) as writer:
            size_bytes = 0
            for table in tables:
                held.append(table)
                if (size_bytes := size_bytes + table.nbytes) > self._limits.segment_bytes // 2:
                    writer.write_table(pa.concat_tables(held))
                    held, size_bytes = [], 0
                self._heartbeat(0)
            if size_bytes:
                writer.write_table(pa.concat_tables(held))

    def _tables(self, entry: Entry) -> Iterator[pa.Table]:
        """The first is empty."""
        file = InputFile(self._io, entry.location, entry.size_bytes)
        file.correct_size()
        # Each library is slow to import, and most tables need neither.
        reader = import_module(f"{__package__}.{entry.format.lower()}")
        try:
            with reading(entry.location):
                fields, rows = reader.read(file.as_stream())
                yield pa.schema(fields).empty_table()
                count = 1
                while batch := list(islice(rows, count)):
                    table = pa.Table.from_struct_array(pa.array(batch, pa.struct(fields)))
                    row_bytes = _OBJECT_OVERHEAD * (table.nbytes / len(batch) + len(fields))
                    fitting = int(self._limits.batch_bytes / row_bytes)
                    count = max(1, min(4 * count, fitting, _MAX_BATCH_ROWS))
                    yield table
        except (CompactionError, MemoryError):
            raise
        except Exception as error:
            # Their decoders raise whatever the damaged bytes lead to.
            raise BadFileError(entry.location, describe(error).rstrip(".")) from error
        finally:
            file.close()


def field_of(name: str, kind: pa.DataType, field_id: Any, *, nullable: bool = True) -> pa.Field:
    """Whether a value is required is checked against the table's schema later."""
    metadata = None if field_id is None else {"PARQUET:field_id": str(field_id)}
    return pa.field(name, kind, nullable, metadata)
