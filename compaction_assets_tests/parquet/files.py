"""Write inputs, merge them as a table's rewrite does, and look inside the outputs."""

from dataclasses import dataclass
from itertools import accumulate, count
from pathlib import Path

import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import types as t
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.schema import Schema
from pyroaring import BitMap64

from compaction_assets.engine import verification
from compaction_assets.engine.concatenation import Job, concatenate
from compaction_assets.iceberg import columns
from compaction_assets.iceberg.projection import Projection
from compaction_assets.parquet.format import compact_protocol, footer, pages
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.mask import RowMask
from compaction_assets.parquet.read.source import Source
from compaction_assets.parquet.write.output import OutputFormat
from compaction_assets.report import TRANSCODED

DUCKDB = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
LIMITS = Limits()
TRANSCODING = Limits(transcoding_threads=2, may_compile=True)

LONGS = Schema(t.NestedField(1, "x", t.LongType()))
REQUIRED = Schema(t.NestedField(1, "x", t.LongType(), required=True))
INTS = Schema(t.NestedField(1, "x", t.IntegerType()))
DOUBLES = Schema(t.NestedField(1, "x", t.DoubleType()))
TEXTS = Schema(t.NestedField(1, "x", t.StringType()))
LISTS = Schema(t.NestedField(1, "x", t.ListType(2, t.LongType(), element_required=False)))


def table_of(schema, values):
    return pa.table({"x": values}, columns.arrow_schema(schema.fields))


def write_with_pyarrow(path, content, **options):
    options = {"compression": "zstd", "store_decimal_as_integer": True, **options}
    pq.write_table(content, path, **options)
    return path


def write_with_duckdb(path, content, options="COMPRESSION zstd"):
    def ids(fields):
        return ", ".join(f"'{field.name}': {field_id(field)}" for field in fields)

    def field_id(field):
        number, kind = int(field.metadata[columns.FIELD_ID]), field.type
        if not kind.num_fields:
            return number
        below = [kind.field(n) for n in range(kind.num_fields)]
        below = [kind.key_field, kind.item_field] if pa.types.is_map(kind) else below
        return f"{{__duckdb_field_id: {number}, {ids(below)}}}"

    DUCKDB.register("content", content)
    DUCKDB.execute(
        f"COPY content TO '{path}' (FORMAT parquet, FIELD_IDS {{{ids(content.schema)}}}, {options})"
    )
    return path


def write_with_polars(path, content, **options):
    """It has no field ids of its own, and makes every column optional."""
    polars.from_arrow(content).write_parquet(path, **options)
    sink = pa.BufferOutputStream()
    pq.write_table(content[:0], sink)
    data = memoryview(path.read_bytes())
    found, wanted = (
        footer.parse_footer(data),
        footer.parse_footer(memoryview(sink.getvalue()).cast("B")),
    )
    for element, other in zip(found.schema, wanted.schema, strict=True):
        element.field_id = other.field_id
    found.key_value_metadata = None
    path.write_bytes(bytes(data[: -footer.footer_length(data)]) + footer.footer_bytes(found))
    return path


def transcoded_bytes(result):
    return result.bytes_not_copied.get(TRANSCODED, 0)


def merged(
    schema,
    paths,
    *,
    copy_pages=True,
    limits=LIMITS,
    target=2**30,
    rows=None,
    deleted=(),
    io=None,
    **format,
):
    """`schema` is an Iceberg schema, and `rows` what the table records for each input.

    `deleted` counts rows from the start of the first input.
    """
    io, numbers = io or PyArrowFileIO(), count()
    projection = Projection(schema.fields, None, {})
    rows = rows or [pq.read_metadata(path).num_rows for path in paths]
    dropped, firsts = BitMap64(deleted), [0, *accumulate(rows)][:-1]
    sources = [
        Source(
            location=str(path),
            size_bytes=path.stat().st_size,
            rows=recorded,
            map_columns=projection.map_columns,
            mask=RowMask(dropped, first)
            if dropped.range_cardinality(first, first + recorded)
            else None,
        )
        for path, recorded, first in zip(paths, rows, firsts, strict=True)
    ]
    job = Job(
        io=io,
        sources=sources,
        format=OutputFormat(schema=projection.schema, **{"codec": "zstd", **format}),
        next_location=lambda: str(paths[0].parent / f"output-{copy_pages}-{next(numbers)}.parquet"),
        limits=limits,
        target_file_bytes=target,
        heartbeat=lambda _: None,
    )
    result = concatenate(job, copy_pages=copy_pages)
    for file in result.files:
        verification.check_footer(io, file)
    return result


def read(location):
    with pq.ParquetFile(location, page_checksum_verification=True) as file:
        return file.read(use_threads=False)


def rows_of(*tables):
    """As text, in which NaN equals NaN and -0.0 differs from 0.0."""
    return [repr(row) for table in tables for row in table.to_pylist()]


def rows_in(result):
    return rows_of(*(read(file.location) for file in result.files))


@dataclass
class Dissected:
    """A file's footer and pages, which can be changed and put together again."""

    footer: object
    pages: list
    """For each chunk, its [header, body] pairs. A header may be replaced by bytes."""

    @classmethod
    def of(cls, location):
        data = memoryview(Path(location).read_bytes())
        found = cls(footer.parse_footer(data), [])
        for meta in found.chunks:
            stored = pages.pages_in(data[meta.start : meta.end])
            found.pages.append([[page.header, bytes(page.body)] for page in stored])
            meta.total_uncompressed_size -= sum(len(_encoded(h)) for h, _ in found.pages[-1])
        return found

    @property
    def chunks(self):
        return [column.meta_data for group in self.footer.row_groups for column in group.columns]

    @property
    def headers(self):
        return [header for chunk in self.pages for header, _ in chunk]

    def save(self, path, change_footer=lambda encoded: encoded):
        """Offsets and sizes follow the new lengths of the headers. Call it once."""
        data = bytearray(b"PAR1")
        for meta, chunk in zip(self.chunks, self.pages, strict=True):
            start = meta.data_page_offset = len(data)
            for number, (header, body) in enumerate(chunk):
                data += _encoded(header) + body
                meta.total_uncompressed_size += len(_encoded(header))
                if number == 0 and meta.dictionary_page_offset:
                    meta.dictionary_page_offset, meta.data_page_offset = start, len(data)
            meta.total_compressed_size = len(data) - start
        tail = change_footer(compact_protocol.encode(self.footer))
        path.write_bytes(data + tail + len(tail).to_bytes(4, "little") + b"PAR1")
        return path


def _encoded(header):
    return header if isinstance(header, bytes) else compact_protocol.encode(header)
