"""Random tables give the same rows, and sound statistics, whether pages are copied or not.

COMPACTION_PROPERTY_CASES runs more of them.
"""

import math
import os
from collections import Counter
from random import Random

import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.conversions import from_bytes
from pyiceberg.schema import Schema

from compaction_assets.iceberg import columns, metrics
from compaction_assets.parquet import page_copy
from compaction_assets.parquet.limits import Limits
from compaction_assets_tests.parquet import random_tables
from compaction_assets_tests.parquet.files import DUCKDB, merged, read, rows_in, rows_of
from compaction_assets_tests.parquet.page_indexes import check_page_index

CASES = int(os.environ.get("COMPACTION_PROPERTY_CASES", "40"))

pytestmark = pytest.mark.usefixtures("small_pages_are_copied")


def test_copied_and_encoded_outputs_hold_the_same_rows_under_sound_statistics(
    tmp_path, monkeypatch
):
    relabelled, relabel, seen = [], page_copy._relabelled, Counter()

    def noting(*arguments):
        relabelled.append(relabel(*arguments))
        return relabelled[-1]

    monkeypatch.setattr(page_copy, "_relabelled", noting)
    for seed in range(CASES):
        (folder := tmp_path / str(seed)).mkdir()
        relabelled.clear()
        try:
            copied_share, outputs = check_case(Random(seed), folder)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
        seen["copied"] += copied_share > 0.25
        seen["relabelled"] += any(parts[0] + parts[1] in outputs for _, parts in relabelled)

    assert seen["copied"] >= 0.6 * CASES, seen
    assert seen["relabelled"] >= 0.3 * CASES, seen


def check_case(random, folder):
    required_share, duckdb_share = random.choice([(0, 1), (0, 0.4), (0.4, 0), (0.4, 0), (1, 0)])
    schema = random_tables.random_schema(random, required_share=required_share)
    codec, paths, contents = random.choice(random_tables.CODECS), [], []
    for number in range(random.randint(2, 4)):
        ids = range(1000 * number, 1000 * number + random.choice([1, 8, 65, 150]))
        contents.append(random_tables.random_rows(random, schema, ids))
        path = folder / f"{number}.parquet"
        random_tables.write_at_random(random, path, contents[-1], codec, duckdb_share=duckdb_share)
        paths.append(path)
    options = {
        "codec": codec,
        "row_group_rows": random.choice([None, None, 160]),
        "row_group_bytes": random.choice([2**27, 2**27, 20_000]),
        "page_rows": random.choice([20, 20_000]),
        "target": random.choice([2**30, 2**30, 25_000]),
        "limits": random.choice(
            [Limits(), Limits(threads=2), Limits(batch_bytes=2000, read_ahead_bytes=3000)]
        ),
    }

    copied = merged(schema, paths, **options)
    encoded = merged(schema, paths, copy_pages=False, **options)

    assert rows_in(copied) == rows_in(encoded) == rows_of(*contents)
    assert encoded.bytes_copied == 0
    for file in copied.files + encoded.files:
        assert_sound_footer(schema, file.location)
        assert_sound_metrics(schema, file)
        check_page_index(file.location)
    assert_readers_agree(random, schema, copied, encoded, pa.concat_tables(contents))
    share = copied.bytes_copied / (copied.bytes_copied + sum(copied.bytes_not_copied.values()))
    outputs = b"".join(pa.input_stream(file.location).read() for file in copied.files)
    return share, outputs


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
    for number in range(file.num_row_groups):
        content = file.read_row_group(number, use_threads=False)
        for position, leaf, values in flat_leaves(schema, content):
            statistics = file.metadata.row_group(number).column(position).statistics
            assert statistics.null_count == values.null_count, leaf
            has_nans = any(value != value for value in values.to_pylist())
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
