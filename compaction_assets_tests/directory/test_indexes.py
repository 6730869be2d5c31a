"""Page indexes, Bloom filters and sorting columns stay true under a column's own annotation."""

import math
from functools import partial
from pathlib import Path

import datafusion
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets import Policy, compact
from compaction_assets.parquet.format.footer import parse_footer
from compaction_assets.parquet.write import page_copy
from compaction_assets_tests.directory import typed_files
from compaction_assets_tests.parquet.page_indexes import check_page_index

PAGED = {"use_dictionary": False, "max_rows_per_page": 50}
INT96 = {"use_deprecated_int96_timestamps": True}


def compacted(folder, **options):
    compact(folder, Policy(rewrite_all=True, **options))
    [path] = folder.glob("*.parquet")
    return path


def chunks_of(path):
    [group] = parse_footer(memoryview(Path(path).read_bytes())).row_groups
    return {b".".join(c.meta_data.path_in_schema).decode(): c.meta_data for c in group.columns}


def filtered(path):
    return {name for name, meta in chunks_of(path).items() if meta.bloom_filter_offset}


def excludes(path, column, value):
    query = "SELECT bloom_filter_excludes FROM parquet_bloom_probe(?, ?, ?)"
    return duckdb.execute(query, [str(path), column, value]).fetchall()[0][0]


@pytest.mark.parametrize("copy_pages", [True, False])
@pytest.mark.parametrize(
    "write",
    [
        partial(typed_files.by_pyarrow, **PAGED),
        partial(typed_files.by_pyarrow, **PAGED, **INT96, write_page_index=True),
        typed_files.by_pyarrow_beyond_polars,
        typed_files.by_polars,
        typed_files.by_duckdb,
        typed_files.by_duckdb_beyond_polars,
    ],
    ids=["pyarrow", "INT96", "decimal256", "polars", "duckdb", "unordered"],
)
def test_the_page_index_is_true_for_every_type(tmp_path, monkeypatch, write, copy_pages):
    monkeypatch.setattr(page_copy, "LEAST_PAGE_BYTES", 1)
    for start in (0, 120):
        write(tmp_path / f"{start}.parquet", range(start, start + 120))

    indexes = check_page_index(compacted(tmp_path, copy_pages=copy_pages))

    assert all(indexes["id"])
    assert not any(indexes.get("interval", ()))


def test_a_bloom_filter_of_any_input_is_kept_and_sized_for_the_values(tmp_path):
    for number in range(4):
        ids = np.arange(50_000 * number, 50_000 * (number + 1))
        lists = pa.ListArray.from_arrays(np.arange(0, 200_001, 4), np.repeat(4 * ids, 4))
        rows = pa.table({"plain": ids, "id": 2 * ids, "few": ids % 5, "list": lists})
        wanted = dict.fromkeys(["id", "few", "list.list.element"], True) if number == 2 else None
        order = rows.column_names[::-1] if number == 2 else rows.column_names
        pq.write_table(
            rows.select(order), tmp_path / f"{number}.parquet", bloom_filter_options=wanted
        )

    path = compacted(tmp_path)

    assert filtered(path) == {"id", "few", "list.list.element"}
    assert chunks_of(path)["few"].bloom_filter_length < 100
    assert chunks_of(path)["id"].bloom_filter_length < 3 * 200_000
    assert not any(excludes(path, "id", n) for n in range(0, 400_000, 10_000))
    assert sum(excludes(path, "id", n + 1) for n in range(0, 400_000, 4_000)) >= 95


def with_every_filter(path, ids, **options):
    typed_files.by_pyarrow(path, ids, **options)
    wanted = {name: {"ndv": 100} for name in chunks_of(path) if name != "bool"}
    typed_files.by_pyarrow(path, ids, bloom_filter_options=wanted, **options)


@pytest.mark.parametrize(
    "write",
    [
        with_every_filter,
        partial(with_every_filter, **INT96),
        partial(typed_files.by_duckdb, options=", DICTIONARY_SIZE_LIMIT 1000"),
    ],
    ids=["pyarrow", "INT96", "duckdb"],
)
@pytest.mark.slow
def test_bloom_filters_hide_no_value_of_any_type(tmp_path, write):
    for start in (0, 8):
        write(tmp_path / f"{start}.parquet", range(start, start + 8))
    before = filtered(tmp_path / "0.parquet") | filtered(tmp_path / "8.parquet")

    path = compacted(tmp_path)

    assert len(before) > 20
    assert filtered(path) == {n for n in before if "nothing" not in n and "float16" not in n}
    connection = duckdb.connect(config={"threads": 1})
    connection.execute(f"CREATE TABLE copy AS FROM '{path}'")
    for name, kind, *_ in connection.execute("DESCRIBE copy").fetchall():
        if name not in before:
            continue
        distinct = f'SELECT DISTINCT "{name}"::VARCHAR FROM copy WHERE "{name}" IS NOT NULL'
        for (text,) in connection.execute(distinct).fetchall():
            value = "'{}'::{}".format(text.replace("'", "''"), kind)
            counts = [
                connection.execute(
                    f'SELECT count(*) FROM {rows} WHERE "{name}" = {value}'
                ).fetchone()
                for rows in (f"'{path}'", "copy")
            ]
            assert counts[0] == counts[1], (name, value)
            # The probe takes a column's position for its leaf's, so it fails after nested ones.
            if name not in ("a.b", "名 前"):
                probe = f"parquet_bloom_probe('{path}', '{name}', {value})"
                found = connection.execute(f"SELECT bloom_filter_excludes FROM {probe}")
                assert found.fetchall() == [(False,)], (name, value)


@pytest.mark.parametrize(("kind", "sql_type"), [("float32", "REAL"), ("float64", "DOUBLE")])
@pytest.mark.parametrize("stored", [-0.0, 0.0, math.nan, -math.nan])
def test_a_bloom_filter_hides_no_float_that_equals_another(tmp_path, stored, kind, sql_type):
    options = {"bloom_filter_options": {"x": True}}
    others = pa.array(np.arange(-500, 500) + 0.5, kind)
    pq.write_table(pa.table({"x": others}), tmp_path / "0.parquet", **options)
    pq.write_table(pa.table({"x": pa.array([stored], kind)}), tmp_path / "1.parquet")

    def answers():
        context = datafusion.SessionContext()
        context.register_parquet("t", tmp_path)
        connection = duckdb.connect()
        connection.read_parquet(f"{tmp_path}/*.parquet").create_view("t")
        query = "SELECT count(*) AS n FROM t WHERE x = CAST('{}' AS {})"
        queries = [query.format(value, sql_type) for value in ("0.0", "-0.0", "NaN")]
        return [(connection.execute(q).fetchone(), context.sql(q).to_pydict()) for q in queries]

    before = answers()
    compacted(tmp_path)

    assert answers() == before


@pytest.mark.parametrize(
    ("strategy", "sort_by", "declared"),
    [
        ("sort", ["text desc nulls last", "id"], [(2, True, False), (3, False, True)]),
        ("sort", ["positive", "id"], [(4, False, True), (3, False, True)]),
        ("sort", ["zeros", "id"], [(5, False, True)]),
        ("sort", ["text", "nan", "id"], [(2, False, True)]),
        ("sort", ["text", "at", "id"], [(2, False, True)]),
        ("sort", ["inner.id", "id"], []),
        ("zorder", ["text", "id"], []),
        ("binpack", [], []),
    ],
)
def test_sorted_outputs_declare_the_keys_that_parquet_orders_alike(
    tmp_path, strategy, sort_by, declared
):
    for start in (0, 3):
        ids = [start + 2, start, start + 1]
        rows = {
            "inner": [{"id": -n, "other": n} for n in ids],
            "text": ["é", None, "z"],
            "id": ids,
            "positive": [1.0, 2.0, None],
            "zeros": [-0.0, 0.0, 1.0],
            "nan": [math.nan, 1.0, 2.0],
            "at": pa.array(ids, "timestamp[us]"),
        }
        pq.write_table(pa.table(rows), tmp_path / f"{start}.parquet", **INT96)

    path = compacted(tmp_path, strategy=strategy, sort_by=sort_by)

    found = pq.read_metadata(path).row_group(0).sorting_columns
    assert [(c.column_index, c.descending, c.nulls_first) for c in found] == declared
    context = datafusion.SessionContext()
    context.register_parquet("t", path)
    assert context.sql("SELECT id FROM t ORDER BY id NULLS FIRST").to_pydict() == {
        "id": [*range(6)]
    }
