"""Which files are taken, and what their outputs look like."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.table.sorting import NullOrder
from pyiceberg.transforms import BucketTransform, IdentityTransform, TruncateTransform
from pyiceberg.types import LongType

from compaction_assets import Policy, compact, plan
from compaction_assets_tests.engine import model
from compaction_assets_tests.kit.lake import local

SCHEMA = pa.schema([("id", pa.int64()), ("x", pa.int64()), ("y", pa.int64()), ("url", pa.string())])
TARGET = 100_000


def create(lake, **properties):
    return lake.catalog.create_table("db.points", SCHEMA, properties=properties)


def points(table, x, seed=0):
    random = np.random.default_rng(seed)
    ids, y = random.integers(0, 2**62, (2, len(x)))
    urls = [f"https://shop.example/products/{n}" for n in y % 1000]
    return pa.table([ids, x, y, urls], SCHEMA).cast(table.schema().as_arrow())


def scatter(lake, table, files, rows, seed=0):
    random = np.random.default_rng(seed)
    keys = random.integers(0, 2**62, (files, rows))
    lake.append(table, [points(table, x, seed * 100 + n) for n, x in enumerate(keys)])


def spans(lake, table, column):
    columns = (content[column].to_numpy() for content in lake.read(table))
    return sorted((values.min(), values.max()) for values in columns)


@pytest.mark.parametrize("rows_per_key", [1, 40, 1500])
@pytest.mark.parametrize("row_group_bytes", [4_000, 2**27])
@pytest.mark.parametrize("is_presorted", [False, True])
def test_outputs_share_no_key_and_are_near_the_target(
    lake, rows_per_key, row_group_bytes, is_presorted
):
    table = create(lake, **{"write.parquet.row-group-size-bytes": str(row_group_bytes)})
    keys = np.arange(30_000) // rows_per_key
    keys = keys if is_presorted else np.random.default_rng(0).permutation(keys)
    lake.append(table, [points(table, x, n) for n, x in enumerate(np.split(keys, 12))])
    ids = lake.ids(table)

    compact(table, Policy(strategy="sort", sort_by="x", target_file_size=TARGET, rewrite_all=True))

    assert lake.ids(table) == ids
    assert all(one[1] < other[0] for one, other in pairwise(spans(lake, table, "x")))
    sizes = [file.file_size_in_bytes for file in lake.files(table)]
    assert len(sizes) > 3
    assert all(0.75 * TARGET < size < 1.6 * TARGET for size in sizes[:-1]), sizes
    for location in lake.locations(table):
        footer = pq.read_metadata(local(location))
        largest = max(footer.row_group(n).num_rows for n in range(footer.num_row_groups))
        assert largest * 16 < 1.5 * row_group_bytes


def test_key_with_more_rows_than_a_file_holds_is_split(lake):
    table = create(lake)
    lake.append(table, [points(table, np.arange(30_000) // 29_000)])

    compact(table, Policy(strategy="sort", sort_by="x", target_file_size=TARGET))

    assert max(file.file_size_in_bytes for file in lake.files(table)) < 1.8 * TARGET
    assert [row["x"] for row in lake.rows(table)] == [0] * 29_000 + [1] * 1000


def test_tables_sort_order_is_followed_and_only_it_is_claimed(lake):
    table = create(lake)
    with table.update_sort_order() as order:
        order.asc("id", BucketTransform(4), NullOrder.NULLS_FIRST)
        order.desc("x", TruncateTransform(2**30), NullOrder.NULLS_LAST)
        order.asc("y", IdentityTransform(), NullOrder.NULLS_FIRST)
    lake.append(table, [points(table, np.arange(40) * 2**28, n) for n in range(5)])
    bucket = BucketTransform(4).transform(LongType())
    expected = sorted(lake.rows(table), key=lambda r: (bucket(r["id"]), -(r["x"] >> 30), r["y"]))

    def order_ids(**options):
        compact(lake.load(table), Policy(rewrite_all=True, **options))
        return [file.sort_order_id for file in lake.files(table)]

    assert order_ids(strategy="sort") == [1]
    assert lake.rows(table) == expected
    spelled_out = f"bucket(4, id), truncate({2**30}, x) DESC, y"
    assert order_ids(strategy="sort", sort_by=spelled_out) == [1]
    assert order_ids(strategy="sort", sort_by="y") == [None]
    assert order_ids(strategy="zorder") == order_ids() == [None]


def test_well_sized_files_are_taken_only_where_they_overlap_too_deeply(lake):
    table = lake.create(model.schema_of(["long"]))
    spans = [(0, 5), (5, 9), (4, 6), (20, 25), (21, 26), (30, 31)]
    rows = [[{"id": n, "long": end} for end in span] for n, span in enumerate(spans)]
    files = lake.commit(table, [model.write(lake, table, content) for content in rows])

    def taken(depth):
        size = files[0].file_size_in_bytes
        policy = Policy(
            strategy="sort", sort_by="long", max_overlap_depth=depth, target_file_size=size
        )
        return {location for group in plan(table, policy).groups for location in group.locations}

    assert taken(3) == set()
    assert taken(2) == {file.file_path for file in files[:3]}
    assert taken(1) == {file.file_path for file in files[:5]}


ORDERS = {
    "exact bounds": {"strategy": "sort", "sort_by": "x"},
    "truncated bounds": {"strategy": "sort", "sort_by": "url"},
    "no bounds": {"strategy": "sort", "sort_by": "bucket(64, x)"},
    "zorder": {"strategy": "zorder", "sort_by": "x, y"},
}


@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
def test_binpacked_files_are_ordered_once_and_a_trickle_leaves_them_alone(lake, order):
    table = create(lake)
    scatter(lake, table, files=12, rows=2000)
    compact(table, Policy(target_file_size=TARGET))
    policy = Policy(target_file_size=TARGET, **order)

    assert compact(lake.load(table), policy).work.rows_written == 24_000
    assert not plan(lake.load(table), policy).groups

    scatter(lake, lake.load(table), files=6, rows=10, seed=1)
    assert 0 < compact(lake.load(table), policy).work.rows_written < 4000


@pytest.mark.parametrize(
    "options", [ORDERS["exact bounds"], ORDERS["zorder"], {"deduplicate_by": "y", "latest_by": "x"}]
)
def test_second_run_is_idle_even_where_groups_are_capped(lake, options):
    table = create(lake)
    scatter(lake, table, files=12, rows=300)
    policy = Policy(target_file_size=20_000, max_group_size=40_000, max_overlap_depth=1, **options)

    assert compact(table, policy).snapshot_ids
    with lake.unchanged(table):
        compact(lake.load(table), policy)


def test_zorder_narrows_files_in_every_column(lake):
    table = create(lake)
    scatter(lake, table, files=8, rows=2000)

    compact(table, Policy(strategy="zorder", sort_by="x, y", target_file_size=20_000))

    for column in "xy":
        widths = [float(most - least) for least, most in spans(lake, table, column)]
        assert np.mean(widths) < 0.55 * 2**62


@pytest.mark.parametrize("strategy", ["sort", "zorder"])
def test_files_of_older_schemas_and_other_encodings_sort_together(lake, strategy):
    table = lake.create(model.schema_of(["int"]))
    lake.append(table, [[{"id": 0, "int": 5}, {"id": 1, "int": 2}], []])
    with table.update_schema() as schema:
        schema.update_column("int", LongType())
        schema.add_column("text", model.COLUMNS["text"][0])
    stored = table.schema().as_arrow()
    for id, kind in enumerate([pa.string(), pa.dictionary(pa.int32(), pa.string())], 2):
        layout = stored.set(3, stored.field(3).with_type(kind))
        lake.append(
            table, [pa.Table.from_pylist([{"id": id, "int": 9, "text": "ba"[id - 2]}], layout)]
        )

    compact(table, Policy(strategy=strategy, sort_by="text, int", rewrite_all=True))

    assert [row["id"] for row in lake.rows(table)] == [1, 0, 3, 2]
