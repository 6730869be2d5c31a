"""What must hold for any output: sound statistics, and the same rows for every reader."""

import math

import polars
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.conversions import from_bytes
from pyiceberg.schema import Schema

from compaction_assets.iceberg import columns, metrics
from compaction_assets_tests.parquet.files import DUCKDB, read


def flat_leaves(schema: Schema, content):
    """Position, leaf and values, for each column outside lists and maps."""
    while any(pa.types.is_struct(field.type) for field in content.schema):
        content = content.flatten()
    for position, leaf in enumerate(columns.leaves(schema.fields)):
        if not leaf.is_repeated:
            values = content[leaf.name].combine_chunks()
            yield position, leaf, getattr(values, "storage", values)


def ordered(values):
    """Those that bounds must enclose, with -0.0 below 0.0."""
    return sorted((v for v in values if v is not None and v == v), key=in_order)


def in_order(value):
    return (value, math.copysign(1, value)) if isinstance(value, float) else value


def assert_encloses(lower, upper, values, leaf):
    if present := ordered(values.to_pylist()):
        assert lower is None or in_order(lower) <= in_order(present[0]), leaf
        assert upper is None or in_order(upper) >= in_order(present[-1]), leaf


def assert_sound_footer(schema, location):
    file = pq.ParquetFile(location)
    # One NaN takes the bounds from every row group.
    whole = flat_leaves(schema, file.read(use_threads=False))
    with_nans = {at for at, _, values in whole if any(v != v for v in values.to_pylist())}
    for number in range(file.num_row_groups):
        content = file.read_row_group(number, use_threads=False)
        for position, leaf, values in flat_leaves(schema, content):
            statistics = file.metadata.row_group(number).column(position).statistics
            assert statistics.null_count == values.null_count, leaf
            has_nans = position in with_nans
            if statistics.has_min_max:
                assert not has_nans, leaf
                assert_encloses(statistics.min, statistics.max, values, leaf)
            elif not has_nans:
                assert leaf.kind in ("string", "binary") or not ordered(values.to_pylist()), leaf


def assert_sound_metrics(schema, file):
    leaves = list(columns.leaves(schema.fields))
    found = metrics.measure(file, leaves, [metrics.FULL] * len(leaves))
    for _, leaf, values in flat_leaves(schema, read(file.location)):
        assert found.value_counts[leaf.field_id] == len(values), leaf
        assert found.null_value_counts[leaf.field_id] == values.null_count, leaf
        if pa.types.is_floating(values.type):
            nans = sum(value != value for value in values.to_pylist())
            assert found.nan_value_counts[leaf.field_id] == nans, leaf
        if pa.types.is_temporal(values.type):
            values = values.view(f"int{values.type.bit_width}")
        kind = schema.find_type(leaf.field_id)
        stored = (side.get(leaf.field_id) for side in (found.lower_bounds, found.upper_bounds))
        lower, upper = (None if bound is None else from_bytes(kind, bound) for bound in stored)
        assert_encloses(lower, upper, values, leaf)


def assert_readers_agree(random, schema, copied, encoded, content):
    """A filter on a column's extreme loses its row if a bound is too tight."""
    paths, others = ([file.location for file in result.files] for result in (copied, encoded))
    query = "SELECT t::text FROM read_parquet(?) t"
    assert DUCKDB.execute(query, [paths]).fetchall() == DUCKDB.execute(query, [others]).fetchall()
    by_polars = polars.read_parquet(paths)
    assert repr(by_polars.rows()) == repr(polars.read_parquet(others).rows())
    ids = content["id"].to_pylist()
    assert by_polars["id"].to_list() == ids

    flat = [field for field in content.schema if not field.type.num_fields]
    flat = [field.name for field in flat if field.type != pa.uuid()]
    for name in random.sample(flat, min(2, len(flat))):
        values = content[name].to_pylist()
        present = ordered(values)
        for wanted in (None, *present[:1], *present[-1:]):
            expected = [id for id, value in zip(ids, values, strict=True) if value == wanted]
            for reader in (filter_with_pyarrow, filter_with_duckdb, filter_with_polars):
                found = reader(paths, content.schema.field(name), wanted)
                assert sorted(found) == expected, (reader, name, wanted)


def filter_with_pyarrow(paths, field, wanted):
    column = pa.compute.field(field.name)
    condition = column.is_null() if wanted is None else column == pa.scalar(wanted, field.type)
    return pq.read_table(paths, columns=["id"], filters=condition)["id"].to_pylist()


def filter_with_duckdb(paths, field, wanted):
    condition, values = ("IS NULL", []) if wanted is None else ("= ?", [wanted])
    query = f"SELECT id FROM read_parquet(?) WHERE {field.name} {condition}"
    return [id for (id,) in DUCKDB.execute(query, [paths, *values]).fetchall()]


def filter_with_polars(paths, field, wanted):
    column = polars.col(field.name)
    condition = column.is_null() if wanted is None else column == wanted
    return polars.scan_parquet(paths).filter(condition).select("id").collect()["id"].to_list()
