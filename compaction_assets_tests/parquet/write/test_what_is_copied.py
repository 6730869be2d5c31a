"""Which columns keep their pages, at real page sizes, and what the outputs look like."""

import math
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import types as t
from pyiceberg.schema import Schema

from compaction_assets import Policy, compact, storage
from compaction_assets.iceberg import columns
from compaction_assets.parquet.format import structs
from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.write.output import BloomFilter
from compaction_assets_tests.kit.lake import local
from compaction_assets_tests.kit.rival import Rival
from compaction_assets_tests.parquet.files import (
    DOUBLES,
    DUCKDB,
    INTS,
    LISTS,
    LONGS,
    REQUIRED,
    TEXTS,
    Dissected,
    merged,
    read,
    table_of,
    write_with_duckdb,
    write_with_pyarrow,
)
from compaction_assets_tests.parquet.page_indexes import check_page_index

ROWS = 10_000
NUMBERS = np.random.default_rng(0).integers(-(2**62), 2**62, 4 * ROWS)
PLAIN = {"use_dictionary": False}


def inputs(folder, schema=LONGS, values=NUMBERS, write=write_with_pyarrow, **options):
    content = table_of(schema, values)
    return [
        write(folder / f"{start}.parquet", content.slice(start, ROWS), **options)
        for start in range(0, len(content), ROWS)
    ]


def assert_holds(result, values):
    found = pa.concat_tables(read(file.location) for file in result.files)["x"]
    np.testing.assert_array_equal(found.to_numpy(), values)


@pytest.mark.parametrize(
    ("schema", "options"),
    [
        (LONGS, {**PLAIN, "data_page_version": "1.0"}),
        (LONGS, {**PLAIN, "data_page_version": "2.0"}),
        (LONGS, {**PLAIN, "row_group_size": ROWS // 2}),
        (LONGS, {"data_page_version": "2.0", "write_page_checksum": True}),
        (REQUIRED, {"data_page_version": "1.0"}),
        (LONGS, {"write": write_with_duckdb}),
    ],
    ids=["plain 1", "plain 2", "two row groups", "dictionary 2", "dictionary 1", "duckdb"],
)
def test_values_that_do_not_repeat_keep_their_compressed_bytes_in_one_row_group(
    tmp_path, schema, options
):
    paths = inputs(tmp_path, schema, **options)

    result = merged(schema, paths)

    assert_holds(result, NUMBERS)
    assert result.bytes_not_copied == {}
    originals = [Dissected.of(path) for path in paths]
    assert result.bytes_copied == sum(c.total_compressed_size for f in originals for c in f.chunks)
    [pages] = Dissected.of(result.files[0].location).pages
    firsts = [chunk[0][1] for file in originals for chunk in file.pages]
    assert all(body.endswith(first) for (_, body), first in zip(pages, firsts, strict=True))


@pytest.mark.parametrize(
    ("reason", "written", "values", "options"),
    [
        ("dictionary-encoded", LONGS, NUMBERS % 5000, {}),
        ("dictionary-encoded", LONGS, NUMBERS, {"data_page_version": "1.0"}),
        ("small pages", LONGS, NUMBERS, {**PLAIN, "max_rows_per_page": 1000}),
        ("small pages", LONGS, NUMBERS[:100], PLAIN),
        ("another codec", LONGS, NUMBERS, {**PLAIN, "compression": "snappy"}),
        ("type or schema changed", INTS, NUMBERS % 2**31, PLAIN),
        ("type or schema changed", REQUIRED, NUMBERS, PLAIN),
        ("no usable statistics", LONGS, NUMBERS, {**PLAIN, "write_statistics": False}),
        *(
            ("unfamiliar encoding or metadata", LONGS, NUMBERS, {**PLAIN, "column_encoding": name})
            for name in ("DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT")
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_copied_is_encoded_and_the_reason_is_given(
    tmp_path, reason, written, values, options
):
    result = merged(LONGS, inputs(tmp_path, written, values, **options))

    assert_holds(result, values)
    assert (result.bytes_copied, list(result.bytes_not_copied)) == (0, [reason])


def test_only_the_input_with_a_nan_is_encoded_again(tmp_path):
    values = NUMBERS / 7
    values[ROWS + 5] = math.nan

    result = merged(DOUBLES, inputs(tmp_path, DOUBLES, values, **PLAIN))

    assert_holds(result, values)
    assert result.bytes_copied == pytest.approx(3 * result.bytes_not_copied["NaN values"], rel=0.1)
    assert result.files[0].columns[0].nans == 1


def test_lists_are_copied(tmp_path):
    values = [None if n % 9 == 0 else NUMBERS[n : n + n % 4].tolist() for n in range(2 * ROWS)]

    result = merged(LISTS, inputs(tmp_path, LISTS, values, **PLAIN))

    assert read(result.files[0].location)["x"].to_pylist() == values
    assert result.bytes_not_copied == {}


def test_an_input_whose_text_is_too_long_for_bounds_leaves_the_output_without_any(tmp_path):
    values = [Random(n).randbytes(8).hex() for n in range(ROWS)] * 2
    values[-1] = "z" * 5000

    result = merged(TEXTS, inputs(tmp_path, TEXTS, values, **PLAIN))

    [file] = result.files
    assert result.bytes_not_copied == {}
    assert file.columns[0].bounds is None
    assert pq.read_table(file.location, filters=[("x", ">", "y")]).num_rows == 1


def test_a_dictionary_with_one_repeat_is_not_taken_for_the_values(tmp_path):
    values = NUMBERS.copy()
    values[ROWS - 1] = values[0]

    result = merged(LONGS, inputs(tmp_path, values=values, data_page_version="2.0"))

    assert_holds(result, values)
    assert list(result.bytes_not_copied) == ["dictionary-encoded"]


def test_a_dictionary_whose_indices_do_not_count_up_is_not_taken_for_the_values(tmp_path):
    words = pa.array([f"word {n}" for n in range(ROWS)], pa.large_string())
    order = np.arange(ROWS)
    order[[ROWS - 2, ROWS - 1]] = ROWS - 1, ROWS - 2
    coded = pa.DictionaryArray.from_arrays(order, words)
    schema = pa.schema([columns.arrow_schema(TEXTS.fields).field(0).with_type(coded.type)])
    path = tmp_path / "swapped.parquet"
    write_with_pyarrow(path, pa.table([coded], schema), data_page_version="2.0", store_schema=False)

    result = merged(TEXTS, [path])

    assert_holds(result, words.take(order).to_pylist())
    assert list(result.bytes_not_copied) == ["dictionary-encoded"]


@pytest.mark.parametrize(
    "limit", [{"row_group_bytes": 2 * 8 * ROWS}, {"row_group_rows": 2 * ROWS + 5}]
)
def test_copied_row_groups_have_the_size_that_the_table_asks_for(tmp_path, limit):
    result = merged(LONGS, inputs(tmp_path, **PLAIN), **limit)

    groups = Dissected.of(result.files[0].location).footer.row_groups
    assert [group.num_rows for group in groups] == [2 * ROWS, 2 * ROWS]
    assert result.bytes_not_copied == {}


def test_a_row_group_larger_than_the_table_asks_for_is_split(tmp_path):
    result = merged(LONGS, inputs(tmp_path, **PLAIN), row_group_rows=ROWS // 2)

    assert_holds(result, NUMBERS)
    assert len(result.files[0].row_group_offsets) == 8
    assert list(result.bytes_not_copied) == ["row group too large to take whole"]


def test_a_bloom_filter_covers_every_input(tmp_path):
    wanted = BloomFilter(false_positive_rate=1e-4, distinct_values=None, max_bytes=2**20)

    result = merged(LONGS, inputs(tmp_path, **PLAIN), bloom_filters={0: wanted})

    def excludes(value):
        query = "SELECT bloom_filter_excludes FROM parquet_bloom_probe(?, 'x', ?)"
        [(answer,)] = DUCKDB.execute(query, [result.files[0].location, int(value)]).fetchall()
        return answer

    assert not any(map(excludes, NUMBERS[:: ROWS // 2]))
    assert excludes(12345)
    assert list(result.bytes_not_copied) == ["Bloom filter wanted"]


def test_a_table_gets_a_page_index_of_its_own_and_no_bloom_filter_that_it_did_not_ask_for(tmp_path):
    extras = {"write_page_index": True, "bloom_filter_options": {"x": {"ndv": ROWS}}}

    result = merged(LONGS, inputs(tmp_path, **PLAIN, **extras))

    [group] = Dissected.of(result.files[0].location).footer.row_groups
    [chunk] = group.columns
    assert result.bytes_not_copied == {}
    [index] = check_page_index(result.files[0].location)["x"]
    assert index.null_counts == [0] * 4
    assert chunk.meta_data.bloom_filter_offset is None


def test_outputs_use_no_page_version_or_encoding_that_the_inputs_lacked(tmp_path):
    schema = Schema(
        t.NestedField(1, "id", t.LongType(), required=True),
        t.NestedField(2, "optional", t.LongType()),
        t.NestedField(3, "repeating", t.LongType()),
        t.NestedField(4, "flag", t.BooleanType()),
    )
    values = [NUMBERS, NUMBERS, NUMBERS % 3, NUMBERS > 0]
    content = pa.table(values, schema=columns.arrow_schema(schema.fields))
    path = write_with_pyarrow(tmp_path / "old", content, version="1.0", data_page_version="1.0")

    def features(file):
        found = {("page", header.type) for header in file.headers}
        found |= {encoding for chunk in file.chunks for encoding in chunk.encodings}
        return found | {h.data_page_header.encoding for h in file.headers if h.data_page_header}

    result = merged(schema, [path])

    assert result.bytes_copied
    assert features(Dissected.of(result.files[0].location)) <= features(Dissected.of(path))
    assert ("page", structs.DATA_PAGE_V2) not in features(Dissected.of(path))


def test_a_large_input_is_copied_by_ranges_and_never_read_whole(tmp_path, monkeypatch):
    values, sizes = np.tile(NUMBERS, 3), []
    path = write_with_pyarrow(
        tmp_path / "large", table_of(LONGS, values), row_group_size=ROWS, **PLAIN
    )
    read_from = storage.read_from

    def noting(stream, size):
        data = read_from(stream, size)
        sizes.append(len(data))
        return data

    monkeypatch.setattr(storage, "read_from", noting)

    result = merged(LONGS, [path], limits=Limits(read_ahead_bytes=100_000))

    assert_holds(result, values)
    assert result.bytes_not_copied == {}
    assert max(sizes) < path.stat().st_size / 3


@pytest.mark.parametrize("copy_pages", [True, False])
def test_the_report_says_how_much_was_copied_and_why_the_rest_was_not(lake, copy_pages):
    table = lake.create(properties={"write.parquet.compression-codec": "zstd"})
    contents = [{"id": ids, "city": ["Oslo", "Lima"] * (ROWS // 2)} for ids in np.split(NUMBERS, 4)]
    files = lake.append(table, contents, compression="zstd")
    ids, cities = (
        sum(Dissected.of(local(f.file_path)).chunks[n].total_compressed_size for f in files)
        for n in (0, 1)
    )

    work = compact(table, Policy(rewrite_all=True, copy_pages=copy_pages, verify="content")).work

    assert lake.ids(table) == sorted(NUMBERS)
    assert (work.bytes_copied, work.bytes_not_copied) == (
        (ids, {"dictionary-encoded": cities})
        if copy_pages
        else (0, {"copy_pages is off": ids + cities})
    )


def test_a_row_group_with_a_deleted_row_is_not_copied(lake):
    table = lake.create(properties={"write.parquet.compression-codec": "zstd"})
    contents = [{"id": ids, "city": ["Oslo"] * ROWS} for ids in np.split(NUMBERS, 4)]
    lake.append(table, contents, compression="zstd")
    Rival(lake.catalog, table.name()).delete_by_position(lambda row: row[1] == NUMBERS[0])

    work = compact(lake.load(table), Policy(rewrite_all=True, verify="content")).work

    assert lake.ids(table) == sorted(NUMBERS[1:])
    assert work.bytes_copied == pytest.approx(3 * work.bytes_not_copied["deleted rows"], rel=0.05)


@pytest.mark.usefixtures("small_jobs_are_transcoded")
def test_a_map_of_structs_is_not_decoded(lake):
    point = t.StructType(t.NestedField(4, "x", t.LongType()))
    places = t.MapType(2, t.StringType(), 3, point, value_required=False)
    table = lake.create(Schema(t.NestedField(1, "places", places)))
    rows = [{"places": [("a", {"x": n % 3}), ("b", None)]} for n in range(50)]
    lake.append(table, [rows] * 5)

    work = compact(table).work

    assert (list(work.bytes_not_copied), lake.rows(table)) == (["transcoded"], rows * 5)
