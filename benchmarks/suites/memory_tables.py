"""Tables that would exhaust a careless compactor's memory, written directly to save time.

Files that repeat are hard links, which a compactor cannot tell from copies.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from pyiceberg.catalog import Catalog
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.types import FloatType, ListType, LongType, NestedField, StringType

from benchmarks.contenders.runners.job import TABLE
from benchmarks.suites.memory_files import commit_all, create_table, id_ranges, linked, write_file
from compaction_assets.iceberg.manifests import entries
from compaction_assets.parquet.format.footer import footer_bytes, footer_length, parse_footer

_VECTOR = ListType(3, FloatType(), element_required=False)
_DISTINCT_FILES = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Documents:
    """XML-like text that expands 10 times. A file of 25,000 rows takes 5 MB."""

    name: str
    files: int
    rows_per_file: int = 25_000

    def build(self, catalog: Catalog) -> None:
        table, random = create_table(catalog, body=StringType()), np.random.default_rng(0)
        files = [
            write_file(table, {"id": ids, "body": self._text(random, len(ids))})
            for ids in id_ranges(min(self.files, _DISTINCT_FILES), self.rows_per_file)
        ]
        commit_all(catalog, table, linked(files, self.files))

    def _text(self, random: np.random.Generator, rows: int) -> pa.Array:
        parts: list[Any] = []
        for number in range(22):
            amounts = pa.array(random.integers(10**14, size=rows)).cast("string")
            parts += [f'<line number="{number}"><amount currency="EUR" taxed="true">', amounts]
            parts.append("</amount></line>\n")
        return pc.binary_join_element_wise(*parts, "")


@dataclass(frozen=True, slots=True, kw_only=True)
class LongStrings:
    """A few long values, repeated. Each file is one row group, and takes a few kB."""

    name: str
    files: int
    rows_per_file: int
    value_bytes: int = 2**20
    size_statistics: bool = True

    def build(self, catalog: Catalog) -> None:
        table, files = create_table(catalog, body=StringType()), []
        values = pa.array([letter * self.value_bytes for letter in "abc"[: self.rows_per_file]])
        for ids in id_ranges(self.files, self.rows_per_file):
            body = pa.DictionaryArray.from_arrays((ids % len(values)).astype("int32"), values)
            file = write_file(table, {"id": ids, "body": body}, dictionary_pagesize_limit=2**30)
            files.append(file if self.size_statistics else _without_size_statistics(file))
        commit_all(catalog, table, files)


@dataclass(frozen=True, slots=True, kw_only=True)
class Labels:
    """Many narrow rows of a few short values, which wait decoded for their dictionary."""

    name: str
    files: int
    rows_per_file: int = 1_000_000

    def build(self, catalog: Catalog) -> None:
        table, random, files = (
            create_table(catalog, label=StringType()),
            np.random.default_rng(0),
            [],
        )
        for ids in id_ranges(2, self.rows_per_file):
            labels = pa.array([f"label {ids[0] + number}" for number in range(50)])
            columns = {"id": ids, "label": labels.take(random.integers(50, size=len(ids)))}
            files.append(write_file(table, columns, use_dictionary=["label"]))
        commit_all(catalog, table, linked(files, self.files))


@dataclass(frozen=True, slots=True, kw_only=True)
class Wide:
    """String columns in which one cell in a hundred has a value."""

    name: str
    columns: int
    files: int = 6
    rows_per_file: int = 2_000

    def build(self, catalog: Catalog) -> None:
        names = [f"c{number}" for number in range(1, self.columns)]
        table = create_table(catalog, **dict.fromkeys(names, StringType()))
        random, rows, files = np.random.default_rng(0), self.rows_per_file, []
        words = pa.array([f"value {number}" for number in range(1_000)])
        for ids in id_ranges(2, rows):
            drawn = random.integers(100 * len(words), size=rows + len(names))
            cells = words.take(pa.array(drawn, mask=drawn >= len(words)))
            columns = {name: cells.slice(at, rows) for at, name in enumerate(names)}
            files.append(write_file(table, {"id": ids, **columns}))
        commit_all(catalog, table, linked(files, self.files))


@dataclass(frozen=True, slots=True, kw_only=True)
class OneRowFiles:
    """Every other file was written before a column was added."""

    name: str
    files: int

    def build(self, catalog: Catalog) -> None:
        table, files = create_table(catalog, city=StringType(), note=StringType()), []
        for number in range(min(self.files, 100)):
            note = {"note": [f"note {number}"]} if number % 2 else {}
            files.append(
                write_file(table, {"id": [number], "city": [f"city {number % 7}"], **note})
            )
        commit_all(catalog, table, linked(files, self.files))


@dataclass(frozen=True, slots=True, kw_only=True)
class Embeddings:
    name: str
    files: int
    rows_per_file: int
    width: int = 2_048

    def build(self, catalog: Catalog) -> None:
        table, random = create_table(catalog, vector=_VECTOR), np.random.default_rng(0)
        files = [
            write_file(table, _embeddings(table, random, ids, self.width))
            for ids in id_ranges(2, self.rows_per_file)
        ]
        commit_all(catalog, table, linked(files, self.files))


@dataclass(frozen=True, slots=True, kw_only=True)
class OverlappingEmbeddings:
    """Files sorted by id. Each one's ids alternate with those of the file before, then the next."""

    name: str
    files: int
    rows_per_file: int
    width: int = 2_048

    def build(self, catalog: Catalog) -> None:
        table, random = create_table(catalog, vector=_VECTOR), np.random.default_rng(0)
        for file in range(self.files):
            ids = file * self.rows_per_file + 2 * np.arange(self.rows_per_file) + file % 2
            table.append(pa.table(_embeddings(table, random, ids, self.width)))


@dataclass(frozen=True, slots=True, kw_only=True)
class DeletedKeys:
    """Data files, and then delete files whose keys are all distinct and remove every third row."""

    name: str
    key_megabytes: int
    rows: int
    key_bytes: int = 64

    def build(self, catalog: Catalog) -> None:
        key = NestedField(1, "id", StringType())
        table = catalog.create_table(TABLE, Schema(key, NestedField(2, "amount", LongType())))
        per_file = 2**24 // self.key_bytes
        count = self.key_megabytes // 16
        # Deletes name the multiples of 3, and rows are spread over all of their range.
        step = 3 * (count * per_file // self.rows) + 1
        data = [
            write_file(table, {"id": self._keys(ids * step), "amount": ids})
            for ids in id_ranges(6, self.rows // 6)
        ]
        deletes = [
            replace(
                write_file(table, {"id": self._keys(3 * ids)}, use_dictionary=False),
                content=entries.EQUALITY_DELETES,
                equality_ids=(key.field_id,),
            )
            for ids in id_ranges(count, per_file)
        ]
        commit_all(catalog, table, data, deletes)

    def _keys(self, numbers: np.ndarray) -> pa.Array:
        return pc.ascii_lpad(pa.array(numbers).cast("string"), self.key_bytes, "0")


def _embeddings(
    table: Table, random: np.random.Generator, ids: np.ndarray, width: int
) -> dict[str, Any]:
    kind = table.schema().as_arrow().field("vector").type
    numbers = random.random(len(ids) * width, np.float32)
    return {"id": ids, "vector": pa.FixedSizeListArray.from_arrays(numbers, width).cast(kind)}


def _without_size_statistics(file: entries.Entry) -> entries.Entry:
    data = memoryview(Path(file.location).read_bytes())
    footer = parse_footer(data)
    for chunk in (chunk for group in footer.row_groups for chunk in group.columns):
        chunk.meta_data.size_statistics = None
    pages = bytes(data[: -footer_length(data)])
    return replace(file, size_bytes=Path(file.location).write_bytes(pages + footer_bytes(footer)))
