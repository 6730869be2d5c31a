"""Every output has a true page index, and readers that use it find the same rows."""

import math
from functools import partial
from itertools import pairwise
from pathlib import Path
from random import Random

import datafusion
import numpy as np
import polars
import pyarrow as pa
import pytest
from pyiceberg import types as t
from pyiceberg.schema import Schema

from compaction_assets.iceberg import columns
from compaction_assets.parquet.format import compact_protocol, footer, page_index, structs
from compaction_assets_tests.parquet.files import (
    DOUBLES,
    DUCKDB,
    LIMITS,
    LISTS,
    LONGS,
    REQUIRED,
    TEXTS,
    TRANSCODING,
    Dissected,
    merged,
    read,
    table_of,
    write_with_duckdb,
    write_with_pyarrow,
)
from compaction_assets_tests.parquet.page_indexes import check_page_index

pytestmark = pytest.mark.usefixtures("small_pages_are_copied")

PAGED = {"use_dictionary": False, "max_rows_per_page": 100, "data_page_version": "1.0"}
INDEXED = {**PAGED, "write_page_index": True}
MIXED = Schema(
    t.NestedField(1, "id", t.LongType()),
    t.NestedField(2, "sparse", t.LongType()),
    t.NestedField(3, "nan", t.DoubleType()),
    t.NestedField(4, "zeros", t.DoubleType()),
    t.NestedField(5, "text", t.StringType()),
)


def text(n):
    """In order, and cut by the index in the middle of a character."""
    return f"{n // 250:03}" + "é𝄞"[n // 125 % 2] * 40 + f"{n:04}"


def mixed_rows(ids):
    values = [
        list(ids),
        [None if n // 100 % 3 == 1 or n % 170 == 0 else n for n in ids],
        [math.nan if n == 650 or 800 <= n < 900 else float(n) for n in ids],
        [-0.0 if n < 300 else 0.0 if n < 600 else float(n) for n in ids],
        [None if n % 97 == 0 else text(n) for n in ids],
    ]
    return pa.table(values, schema=columns.arrow_schema(MIXED.fields))


def write_with_chunk_statistics_only(path, content, **options):
    file = Dissected.of(write_with_pyarrow(path, content, **{**PAGED, **options}))
    for chunk, pages in zip(file.chunks, file.pages, strict=True):
        assert chunk.statistics
        for header, _ in pages:
            (header.data_page_header or header.data_page_header_v2).statistics = None
    return file.save(path)


WRITERS = {
    "page headers": partial(write_with_pyarrow, **PAGED),
    "page index": partial(write_with_pyarrow, **INDEXED),
    "dictionaries": partial(write_with_pyarrow, max_rows_per_page=100, data_page_version="2.0"),
    "chunk statistics 1": write_with_chunk_statistics_only,
    "chunk statistics 2": partial(write_with_chunk_statistics_only, data_page_version="2.0"),
    "duckdb": write_with_duckdb,
}
FILTERS = [
    *(f"id {test}" for test in ("= 0", "= 777", "> 1098", "<> 5", "IN (99, 100, 1199)")),
    *(f"sparse {test}" for test in ("IS NULL", "IS NOT NULL", "= 250", "= 150", "<> 3", "< 5")),
    "sparse IS DISTINCT FROM 250",
    "sparse IS NULL AND id > 500",
    *(f"nan {test}" for test in ("> 5000", "= CAST('NaN' AS DOUBLE)", "< 10", "<> 3", ">= 640")),
    *(f"zeros {test}" for test in ("= 0.0", "= -0.0", "<= 0.0", ">= 0.0", "> 0.0", "< 0.0")),
    *(f"text {op} '{text(n)}'" for op in ("=", ">=", "<") for n in (1, 249, 699, 1199)),
    "text LIKE '002𝄞%'",
    "text IS NULL",
]


def ids_by_each_reader(paths, condition):
    query = f"SELECT id FROM t WHERE {condition}"
    DUCKDB.read_parquet(paths).create_view("t")
    found = {"duckdb": [id for (id,) in DUCKDB.execute(query).fetchall()]}
    found["polars"] = polars.SQLContext(t=polars.scan_parquet(paths)).execute(query).collect()["id"]
    for pushdown in ("false", "true"):
        config = {"datafusion.execution.parquet.pushdown_filters": pushdown}
        context = datafusion.SessionContext(datafusion.SessionConfig(config))
        context.register_parquet("t", paths[0])
        found[f"datafusion {pushdown}"] = context.sql(query).to_pydict().get("id", [])
    return {reader: sorted(ids) for reader, ids in found.items()}


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """From a file with nothing to skip by."""
    path = tmp_path_factory.mktemp("plain") / "all.parquet"
    write_with_pyarrow(path, mixed_rows(range(1200)), write_statistics=False)
    return {condition: ids_by_each_reader([str(path)], condition) for condition in FILTERS}


@pytest.mark.parametrize("writer", [*WRITERS, "not copied"])
def test_filters_find_the_rows_that_they_find_without_any_statistics(tmp_path, answers, writer):
    write = WRITERS.get(writer, write_with_pyarrow)
    paths = [write(tmp_path / f"{n}", mixed_rows(range(n, n + 400))) for n in (0, 400, 800)]

    result = merged(MIXED, paths, copy_pages=writer in WRITERS, page_rows=100)

    [file] = result.files
    assert bool(result.bytes_copied) == (writer in WRITERS)
    assert_filters_find_their_rows(file, answers)


@pytest.mark.parametrize("dictionary_bytes", [1, 2**20])
def test_filters_find_their_rows_in_transcoded_pages(tmp_path, answers, dictionary_bytes):
    writers = {0: "dictionaries", 400: "duckdb", 800: "page index"}
    paths = [
        WRITERS[w](tmp_path / f"{n}", mixed_rows(range(n, n + 400))) for n, w in writers.items()
    ]

    result = merged(
        MIXED, paths, limits=TRANSCODING, page_rows=100, dictionary_bytes=dictionary_bytes
    )

    assert (result.bytes_copied, list(result.bytes_not_copied)) == (0, ["transcoded"])
    assert_filters_find_their_rows(*result.files, answers)


def assert_filters_find_their_rows(file, answers):
    indexes = check_page_index(file.location)
    assert [name for name, [index] in indexes.items() if index is None] == ["nan"]
    assert max(map(len, indexes["text"][0].min_values + indexes["text"][0].max_values)) <= 64
    for condition, expected in answers.items():
        assert ids_by_each_reader([file.location], condition) == expected, condition


@pytest.mark.parametrize("limits", [LIMITS, TRANSCODING], ids=["pyarrow", "transcoded"])
@pytest.mark.parametrize(
    ("last", "condition"), [([7.0] * 3, "true"), ([7.0, 8.0, 9.0], "x = 1")], ids=["scan", "filter"]
)
def test_datafusion_does_not_take_one_row_groups_bounds_for_those_of_one_with_nan(
    tmp_path, limits, last, condition
):
    parts = [[1.0, math.nan, 1.0], last]
    paths = [
        write_with_pyarrow(tmp_path / f"{n}", table_of(DOUBLES, p)) for n, p in enumerate(parts)
    ]

    [file] = merged(DOUBLES, paths, limits=limits, row_group_rows=3).files

    context = datafusion.SessionContext()
    context.register_parquet("t", file.location)
    found = context.sql(f"SELECT x FROM t WHERE {condition}").to_pydict().get("x", [])
    assert found.count(1.0) == 2


def test_datafusion_does_not_take_one_row_groups_bounds_for_those_of_one_with_long_text(tmp_path):
    parts = [["a", "z" * 5000, "a"], ["k"] * 3]
    paths = [write_with_pyarrow(tmp_path / f"{n}", table_of(TEXTS, p)) for n, p in enumerate(parts)]

    [file] = merged(TEXTS, paths, row_group_rows=3).files

    found = datafusion.SessionContext().read_parquet(file.location).to_pydict()["x"]
    assert found == parts[0] + parts[1]


def bounds_in(result):
    [index] = check_page_index(result.files[0].location)["x"]
    number = partial(int.from_bytes, byteorder="little")
    return [*zip(map(number, index.min_values), map(number, index.max_values), strict=True)]


def in_steps(step):
    return [(start, end - 1) for start, end in pairwise(range(0, 801, step))]


@pytest.mark.parametrize(
    ("writer", "expected"),
    [
        ("page headers", in_steps(100)),
        ("page index", in_steps(100)),
        ("dictionaries", in_steps(400)),
        ("duckdb", in_steps(400)),
        ("chunk statistics 1", sorted(4 * in_steps(400))),
    ],
)
def test_copied_pages_get_the_tightest_bounds_that_their_input_gives(tmp_path, writer, expected):
    contents = [table_of(LONGS, np.arange(start, start + 400)) for start in (0, 400)]

    result = merged(LONGS, [WRITERS[writer](tmp_path / f"{n}", c) for n, c in enumerate(contents)])

    assert result.bytes_not_copied == {}
    assert bounds_in(result) == expected


def test_plain_pages_after_a_relabelled_dictionary_keep_their_own_bounds(tmp_path):
    options = {**INDEXED, "use_dictionary": True, "dictionary_pagesize_limit": 1600}
    content = table_of(REQUIRED, np.arange(400))

    result = merged(REQUIRED, [write_with_pyarrow(tmp_path / "in", content, **options)])

    assert result.bytes_not_copied == {}
    assert bounds_in(result) == [(0, 199), (200, 299), (300, 399)]


@pytest.mark.parametrize(
    ("field", "values"),
    [
        ("null_pages", [False, True, False, False]),
        ("null_pages", [False]),
        ("null_counts", [-1] * 4),
        ("null_counts", [0, 1, 0, 0]),
        ("min_values", [b""] * 4),
        ("max_values", [(n).to_bytes(8, "little") for n in (99, 199, 299, 398)]),
    ],
)
def test_an_index_that_disagrees_with_its_file_is_not_believed(tmp_path, field, values):
    path = write_with_pyarrow(tmp_path / "in", table_of(LONGS, np.arange(400)), **INDEXED)
    data = path.read_bytes()
    found = footer.parse_footer(memoryview(data))
    [chunk] = found.row_groups[0].columns
    index, _ = compact_protocol.decode(structs.ColumnIndex, data[chunk.column_index_offset :])
    setattr(index, field, values)
    encoded = compact_protocol.encode(index)
    chunk.column_index_offset, chunk.column_index_length = len(data), len(encoded)
    path.write_bytes(data + encoded + footer.footer_bytes(found))

    result = merged(LONGS, [path])

    assert result.bytes_not_copied == {}
    assert bounds_in(result) == [(0, 399)] * 4


def test_copied_lists_get_the_rows_of_each_page(tmp_path):
    values = [None if n % 9 == 0 else [*range(n % 4)] for n in range(450)]

    result = merged(LISTS, [write_with_pyarrow(tmp_path / "in", table_of(LISTS, values), **PAGED)])

    assert result.bytes_not_copied == {}
    assert len(Dissected.of(result.files[0].location).headers) > 1
    check_page_index(result.files[0].location)


def test_a_list_whose_rows_span_pages_is_encoded_again(tmp_path):
    plain = {**PAGED, "compression": "none"}
    file = Dissected.of(write_with_pyarrow(tmp_path / "in", table_of(LISTS, [[1], [2]]), **plain))
    [[header, _]] = file.pages[0]

    def page(repetition, value):
        runs = (b"\2\0\0\0\2" + bytes([level]) for level in (repetition, 3))
        body = b"".join(runs) + value.to_bytes(8, "little")
        counted = structs.DataPageHeader(1, structs.PLAIN, structs.RLE, structs.RLE)
        return [structs.PageHeader(header.type, len(body), len(body), None, counted), body]

    file.pages[0] = [page(0, 1), page(1, 7), page(0, 2)]
    file.chunks[0].num_values = 3
    file.chunks[0].size_statistics = None
    file.chunks[0].total_uncompressed_size = sum(len(body) for _, body in file.pages[0])

    result = merged(LISTS, [file.save(tmp_path / "in")], codec="none")

    assert list(result.bytes_not_copied) == ["rows span pages"]
    assert read(result.files[0].location)["x"].to_pylist() == [[1, 7], [2]]
    check_page_index(result.files[0].location)


@pytest.mark.parametrize("odd", [2.0, math.nan])
def test_floats_in_lists_and_maps_have_an_index_unless_one_is_nan(tmp_path, odd):
    kind = t.MapType(2, t.LongType(), 3, t.ListType(4, t.DoubleType(), False), False)
    schema = Schema(t.NestedField(1, "x", kind))
    content = table_of(schema, [[(1, [1.0, None])], None, [(2, [odd]), (3, [])]])

    result = merged(schema, [write_with_pyarrow(tmp_path / "in", content)], copy_pages=False)

    [keys], [floats] = check_page_index(result.files[0].location).values()
    assert keys
    assert (floats is None) == math.isnan(odd)
    assert result.files[0].size_bytes == Path(result.files[0].location).stat().st_size


@pytest.mark.parametrize(
    ("value", "lower", "upper"),
    [
        ("a" * 64, "a" * 64, "a" * 64),
        ("a" * 2**20, "a" * 64, "a" * 63 + "b"),
        ("a" + "é" * 40, "a" + "é" * 31, "a" + "é" * 30 + "ê"),
        ("a" * 63 + "\x7fa", "a" * 63 + "\x7f", "a" * 62 + "b"),
        ("\ud7ff" * 30, "\ud7ff" * 21, "\ud7ff" * 20 + "\ue000"),
        ("a" + "\U0010ffff" * 20, "a" + "\U0010ffff" * 15, "b"),
        ("\U0010ffff" * 20, "\U0010ffff" * 16, "\U0010ffff" * 20),
    ],
    ids=range(7),
)
def test_long_text_is_cut_between_characters(value, lower, upper):
    assert page_index.shortened(value.encode(), value.encode()) == (lower.encode(), upper.encode())


def test_shortened_bounds_enclose_any_bytes():
    random = Random(0)
    for _ in range(2000):
        alphabet = random.sample(b"\0a\x7f\xc3\xa9\xed\xf4\xff", random.randint(1, 3))
        value = bytes(random.choices(alphabet, k=random.randint(60, 70)))
        lower, upper = page_index.shortened(value, value)
        assert lower <= value <= upper
        assert len(lower) <= 64
        assert len(upper) <= 64 or value.startswith(b"\xff" * 64)
