"""Prove a file's page index from its pages and its decoded values."""

import math
import struct
from itertools import accumulate, chain, pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from compaction_assets.directory.schema.conversion import as_carriers
from compaction_assets.parquet.format import compact_protocol, footer, pages, structs
from compaction_assets.parquet.format.leaves import leaves_by_column

_FORMATS = {structs.BOOLEAN: "<?", structs.INT32: "<i", structs.INT64: "<q"}
_FORMATS |= {structs.FLOAT: "<f", structs.DOUBLE: "<d"}
_UTF8, _DECIMAL, _UNSIGNED, _INTERVAL = 0, 5, range(11, 15), 21


def check_page_index(path, *, is_exact=False):
    """Returns each row group's ColumnIndex, or None, by the leaf's dotted path.

    With `is_exact`, every count must be there, and every bound short of a cut must be a value.
    """
    data = memoryview(Path(str(path).removeprefix("file://")).read_bytes())
    found = footer.parse_footer(data)
    leaves = list(chain.from_iterable(leaves_by_column(found.schema)))
    file = pq.ParquetFile(pa.BufferReader(data), metadata=_physical_metadata(found))
    indexes = {}
    for number, group in enumerate(found.row_groups):
        content = file.read_row_group(number, use_threads=False)
        columns = chain.from_iterable(_slots(column.combine_chunks()) for column in content.columns)
        for leaf, chunk, rows in zip(leaves, group.columns, columns, strict=True):
            name = b".".join(leaf.path).decode()
            try:
                paged = _check_offsets(data, chunk, rows)
                indexes.setdefault(name, []).append(_check_bounds(data, chunk, leaf, paged))
                if is_exact:
                    _check_exactness(chunk, leaf, paged, indexes[name][-1])
            except AssertionError as error:
                error.add_note(f"In {name}, row group {number} of {path}.")
                raise
    _check_placement(data, found)
    return indexes


def _physical_metadata(found):
    """By which pyarrow reads the stored numbers and bytes, whatever they stand for."""
    found = as_carriers(found)
    bare = dict.fromkeys(["converted_type", "logical_type", "precision", "scale"])
    schema = [e if e.num_children else replace(e, **bare) for e in found.schema]
    return pq.read_metadata(pa.BufferReader(footer.footer_bytes(replace(found, schema=schema))))


def _slots(array):
    """For each leaf, each row's values, with None for a null or an empty list."""
    if pa.types.is_map(array.type):
        array = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
    if pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _slots(child)
    elif pa.types.is_nested(array.type):
        ends = [0, *accumulate(length or 0 for length in array.value_lengths().to_pylist())]
        for items in _slots(array.flatten()):
            yield [[*chain(*items[start:end])] or [None] for start, end in pairwise(ends)]
    else:
        yield [[value] for value in array.to_pylist()]


def _decoded(kind, data, offset, length):
    value, used = compact_protocol.decode(kind, bytes(data[offset : offset + length]))
    assert used == length
    return value


def _check_offsets(data, chunk, rows):
    """Returns the values of each page."""
    assert chunk.offset_index_offset, "no offset index"
    at = chunk.offset_index_offset, chunk.offset_index_length
    places = _decoded(structs.OffsetIndex, data, *at).page_locations
    offset, stored, counts = chunk.meta_data.start, [], []
    for page in pages.pages_in(data[offset : chunk.meta_data.end]):
        if header := page.header.data_page_header or page.header.data_page_header_v2:
            stored.append((offset, len(page.data)))
            counts.append(header.num_values)
        offset += len(page.data)
    assert [(place.offset, place.compressed_page_size) for place in places] == stored
    starts = [place.first_row_index for place in places]
    assert starts[0] == 0
    paged = [[*chain(*rows[start:end])] for start, end in pairwise([*starts, len(rows)])]
    assert [*map(len, paged)] == counts, "a page does not begin at its first row"
    assert all(counts)
    return paged


def _check_bounds(data, chunk, leaf, paged):
    element = leaf.element
    present = [[_ordered(element, v) for v in page if v is not None] for page in paged]
    has_nans = any(value is None for page in present for value in page)
    if has_nans or element.type == structs.INT96 or element.converted_type == _INTERVAL:
        statistics = chunk.meta_data.statistics or structs.Statistics()
        assert chunk.column_index_offset is statistics.min_value is statistics.max_value is None
    if chunk.column_index_offset is None:
        return None
    at = chunk.column_index_offset, chunk.column_index_length
    index = _decoded(structs.ColumnIndex, data, *at)
    nulls = [len(page) - len(values) for page, values in zip(paged, present, strict=True)]
    assert index.null_counts in (None, nulls)
    bounds = []
    for values, is_null, *stored in zip(
        present, index.null_pages, index.min_values, index.max_values, strict=True
    ):
        if is_null:
            assert (values, stored) == ([], [b"", b""])
            continue
        # Only a page whose nulls were not counted may hold nothing else without saying so.
        assert values or index.null_counts is None
        lower, upper = (_ordered(element, _physical(leaf, bound)) for bound in stored)
        assert lower <= upper
        assert all(lower <= value <= upper for value in values)
        bounds.append((lower, upper))
    steps = [step for side in zip(*bounds, strict=True) for step in pairwise(side)]
    if all(first <= second for first, second in steps):
        assert index.boundary_order == structs.ASCENDING
    elif all(first >= second for first, second in steps):
        assert index.boundary_order == structs.DESCENDING
    else:
        assert index.boundary_order == structs.UNORDERED
    return index


def _check_exactness(chunk, leaf, paged, index):
    element, statistics = leaf.element, chunk.meta_data.statistics
    present = [[_ordered(element, v) for v in page if v is not None] for page in paged]
    values = [*chain(*present)]
    assert statistics.null_count == sum(map(len, paged)) - len(values)
    if None in values:
        return
    assert index, "no column index"
    assert index.null_counts is not None

    def check(values, lower, upper, most_bytes):
        extremes = min(values), max(values)
        found = tuple(_ordered(element, _physical(leaf, bound)) for bound in (lower, upper))
        if leaf.is_float:
            # A zero is widened to both zeros.
            assert [value for value, _ in found] == [value for value, _ in extremes]
        elif leaf.width or max(map(len, extremes)) <= most_bytes:
            assert found == extremes
        else:
            assert found[0] <= extremes[0] <= extremes[1] <= found[1]

    for page, lower, upper in zip(present, index.min_values, index.max_values, strict=True):
        if page:
            check(page, lower, upper, 64)
    if values:
        # One long value cuts both bounds of its page.
        is_cut = not leaf.width and max(map(len, values)) > 4096
        check(values, statistics.min_value, statistics.max_value, -1 if is_cut else 4096)
        for bound, is_exact in [
            (statistics.min_value, statistics.is_min_value_exact),
            (statistics.max_value, statistics.is_max_value_exact),
        ]:
            assert leaf.width or not is_exact or bound in values


def _physical(leaf, bound):
    if format := _FORMATS.get(leaf.element.type):
        return struct.unpack(format, bound)[0]
    assert leaf.width in (None, len(bound))
    if leaf.element.converted_type == _UTF8:
        bound.decode()
    return bound


def _ordered(element, value):
    """A stored value as Python must compare it, or None for NaN."""
    if element.logical_type and element.logical_type.float16:
        (value,) = struct.unpack("<e", value)
    if isinstance(value, float):
        return None if math.isnan(value) else (value, math.copysign(1, value))
    if element.converted_type in _UNSIGNED:
        return value % 2**64
    if element.converted_type == _DECIMAL and isinstance(value, bytes):
        return int.from_bytes(value, signed=True)
    return value


def _check_placement(data, found):
    """Readers fetch the index with the footer, or with one more request."""
    chunks = [chunk for group in found.row_groups for chunk in group.columns]
    ranges = [(c.column_index_offset, c.column_index_length) for c in chunks]
    ranges = [(offset, length) for offset, length in ranges if offset]
    ranges += [(c.offset_index_offset, c.offset_index_length) for c in chunks]
    starts = [*(offset for offset, _ in ranges), len(data) - footer.footer_length(data)]
    assert [*map(sum, ranges)] == starts[1:]
