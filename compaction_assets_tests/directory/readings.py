"""What pyarrow, DuckDB and Polars make of a folder: each column's type and values, by `id`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from compaction_assets import Policy, compact

Reading = dict[str, Any]


def parquet_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.parquet"))


def exact(array: Any) -> Any:
    """Equal only for the same values, with floats compared by their bits."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return exact(array.storage)
    if pa.types.is_dictionary(kind):
        return exact(array.dictionary_decode())
    if pa.types.is_floating(kind):
        return array.view(f"int{kind.bit_width}")
    if pa.types.is_struct(kind):
        return array.is_valid(), [exact(child) for child in array.flatten()]
    if pa.types.is_map(kind):
        return exact(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if pa.types.is_nested(kind):
        return pc.list_value_length(array), exact(array.flatten())
    return array


def with_pyarrow(folder: Path) -> Reading:
    # Nanoseconds keep INT96's last digits, and milliseconds its far dates.
    tables = [pq.read_table(folder, coerce_int96_timestamp_unit=unit) for unit in ("ns", "ms")]
    order = pc.sort_indices(tables[0]["id"])

    def values(column):
        if pa.types.is_string_view(column.type):
            column = column.cast("string")
        return exact(column.take(order).combine_chunks())

    return {f.name: (f, [values(table[f.name]) for table in tables]) for f in tables[0].schema}


def with_duckdb(folder: Path) -> Reading:
    rows = duckdb.sql(f"FROM read_parquet('{folder}/*.parquet', union_by_name = true)")
    digests = rows.aggregate("sum(hash(id, COLUMNS(*)::VARCHAR))").fetchall()[0]
    return dict(zip(rows.columns, zip(map(str, rows.types), digests, strict=True), strict=True))


def with_polars(folder: Path) -> Reading:
    frame = pl.read_parquet(folder / "*.parquet").sort("id")
    return {c.name: (str(c.dtype), exact(c.rechunk().to_arrow())) for c in frame}


READERS = with_pyarrow, with_duckdb, with_polars


def assert_duckdb_filters_find_their_rows(folder: Path) -> None:
    """Searches for each column's extremes and nulls, which wrong statistics would hide."""
    source = f"read_parquet('{folder}/*.parquet')"
    rows = duckdb.sql(f"FROM {source}")
    kinds = {
        f'"{name}"': kind
        for name, kind in zip(rows.columns, rows.types, strict=True)
        if kind.id not in ("list", "struct", "map", "geometry", "null")
    }
    duckdb.execute(
        f"CREATE OR REPLACE TEMP TABLE decoded AS SELECT {', '.join(kinds)} FROM {source}"
    )
    ends = ", ".join(f"[min({name}), max({name})]::VARCHAR[]" for name in kinds)
    (extremes,) = duckdb.sql(f"SELECT {ends} FROM decoded").fetchall()
    for (name, kind), pair in zip(kinds.items(), extremes, strict=True):
        literals = [end.replace("'", "''") for end in pair if end is not None]
        tests = ["IS NULL", *(f"= '{literal}'::{kind}" for literal in literals)]
        found = ", ".join(f"(SELECT count(*) FROM {source} WHERE {name} {test})" for test in tests)
        expected = ", ".join(f"count(*) FILTER ({name} {test})" for test in tests)
        counts = duckdb.sql(f"SELECT {found} UNION ALL SELECT {expected} FROM decoded").fetchall()
        assert counts[0] == counts[1], name


def assert_polars_filters_find_their_rows(folder: Path) -> None:
    scan = pl.scan_parquet(folder / "*.parquet")
    decoded = scan.collect()
    for column in decoded:
        if column.dtype.is_nested() or isinstance(column.dtype, pl.Null | pl.BaseExtension):
            continue
        name, ends = pl.col(column.name), column.drop_nulls().sort()
        for test in [name.is_null(), *(name.is_in(end.implode()) for end in (ends[:1], ends[-1:]))]:
            found = scan.filter(test).select(pl.len()).collect().item()
            assert found == decoded.select(test.sum()).item(), column.name


def assert_bounds_enclose_values(path: Path) -> None:
    """pyarrow must find every value when it skips row groups by their statistics."""
    (fragment,) = ds.dataset(path).get_fragments()
    for group in fragment.split_by_row_group():
        table, (info,) = group.to_table(), group.row_groups
        for field, column in zip(table.schema, table.columns, strict=True):
            if not _has_extremes(field.type) or column.null_count == len(column):
                continue
            for end in pc.min_max(column).values():
                # NaN is not equal to itself.
                if pc.equal(end, end).as_py():
                    kept = fragment.subset(filter=pc.field(field.name) == end).row_groups
                    assert info.id in [row_group.id for row_group in kept], field.name


def _has_extremes(kind: pa.DataType) -> bool:
    tests = "integer float32 float64 decimal128 string binary fixed_size_binary date time timestamp"
    return any(getattr(pa.types, f"is_{test}")(kind) for test in tests.split())


def compact_fully(folder: Path, **options: Any) -> Any:
    report = compact(folder, Policy(**{"min_input_files": 2, "verify": "content", **options}))
    assert len(parquet_files(folder)) == 1, report
    return report


def assert_compaction_is_invisible(
    folder: Path, readers: Sequence[Callable[[Path], Reading]] = READERS, **options: Any
) -> Any:
    before = [read(folder) for read in readers]
    report = compact_fully(folder, **options)
    for read, expected in zip(readers, before, strict=True):
        found = read(folder)
        assert list(found) == list(expected), read
        changed = [name for name in found if found[name] != expected[name]]
        assert not changed, f"{read} sees a change in {changed}"
    return report
