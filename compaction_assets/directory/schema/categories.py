"""Find the categories of dictionary columns. pandas keeps them, and their order, in the pages."""

import graphlib
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa
from pyiceberg.io import FileIO

from compaction_assets.directory.schema.shapes import Shape
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.read.input_file import fetch
from compaction_assets.parquet.read.reader import SchemaCache, SourceReader
from compaction_assets.parquet.read.sizes import has_dictionary
from compaction_assets.parquet.read.source import MappingError, Source, reading

# Every row group repeats them all.
_MAX_BYTES = 2 * 2**20


def categories_of(
    io: FileIO, sources: Sequence[Source], union: Shape, limits: Limits
) -> dict[int, Any]:
    """By output column: in their own order if they have one, else as a reader meets them."""
    found = {
        position: pa.nulls(0, pa.large_binary())
        for position, column in enumerate(union)
        if column.leaf
        and column.shown is not None
        and pa.types.is_dictionary(column.shown)
        and column.leaf.carrier == pa.large_binary()
    }
    schemas = SchemaCache()
    for source, file in fetch(io, sources, limits) if found else ():
        with closing(file), reading(source.location):
            reader = SourceReader(source, file, limits, schemas)
            for row_group, rows in enumerate(reader.row_ranges):
                for column in [c for c in found if rows and reader.mappings[c].verbatim]:
                    more = reader.read_dictionaries(row_group, [column])[column].dictionary
                    more = more.cast(pa.large_binary())
                    ((_, chunk),) = reader.stored(row_group, column)
                    # Without a dictionary page it has no order, and an enum's is in its schema.
                    if (
                        union[column].shown.ordered
                        and has_dictionary(chunk)
                        and not union[column].meaning
                    ):
                        found[column] = _in_both_orders(found[column], more, union[column].name)
                    else:
                        found[column] = pa.concat_arrays([found[column], more]).unique()
                    if found[column].nbytes <= _MAX_BYTES:
                        continue
                    del found[column]
                    if union[column].shown.ordered:
                        raise MappingError(
                            f"its ordered column {union[column].name!r} has too many categories "
                            "to keep their order. Store it as text"
                        )
    return found


def _in_both_orders(first: Any, second: Any, name: str) -> Any:
    if first.equals(second):
        return first
    order = graphlib.TopologicalSorter[bytes]()
    for values in (first.to_pylist(), second.to_pylist()):
        for at, value in enumerate(values):
            order.add(value, *values[at - 1 : at])
    try:
        return pa.array(order.static_order(), first.type)
    except graphlib.CycleError:
        raise MappingError(
            f"its ordered column {name!r} ranks its categories otherwise than the files before "
            "it. Give them one order, or keep them in separate folders"
        ) from None
