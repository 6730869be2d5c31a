"""The compiled loops give the rows that were written and not deleted, as pyarrow's path does.

COMPACTION_PROPERTY_CASES runs more random cases, from COMPACTION_PROPERTY_SEED on.
"""

import os
from collections import Counter
from dataclasses import replace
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
from compaction_assets.parquet.format import structs
from compaction_assets.parquet.read.source import BadFileError
from compaction_assets.parquet.transcoding import scanner, transcoder
from compaction_assets.parquet.write import page_copy
from compaction_assets_tests.parquet import checks, random_tables
from compaction_assets_tests.parquet.files import (
    DOUBLES,
    DUCKDB,
    LISTS,
    LONGS,
    TEXTS,
    TRANSCODING,
    Dissected,
    merged,
    read,
    rows_in,
    rows_of,
    table_of,
    transcoded_bytes,
    write_with_duckdb,
    write_with_polars,
    write_with_pyarrow,
)
from compaction_assets_tests.parquet.page_indexes import check_page_index

CASES = int(os.environ.get("COMPACTION_PROPERTY_CASES", "40"))
FIRST_SEED = int(os.environ.get("COMPACTION_PROPERTY_SEED", "0"))

_NARROWER = {
    t.LongType(): t.IntegerType(),
    t.DoubleType(): t.FloatType(),
    t.DecimalType(18, 2): t.DecimalType(9, 2),
    t.DecimalType(38, 2): t.DecimalType(25, 2),
}


def test_random_tables_keep_their_live_rows_under_true_statistics(tmp_path, monkeypatch):
    seen = Counter()
    for seed in range(FIRST_SEED, FIRST_SEED + CASES):
        (folder := tmp_path / str(seed)).mkdir()
        try:
            result = check_case(Random(seed), folder, monkeypatch)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
        if transcoded_bytes(result):
            seen["transcoded"] += 1
            seen["beside copied"] += result.bytes_copied > 0
            seen["beside decoded"] += len(result.bytes_not_copied) > 1

    assert seen["transcoded"] >= 0.8 * CASES, seen
    assert min(seen.values()) >= 0.1 * CASES, seen


def check_case(random, folder, monkeypatch):
    copies = random.random() < 0.4
    monkeypatch.setattr(page_copy, "LEAST_PAGE_BYTES", random.choice([1, 100]) if copies else 2**30)
    monkeypatch.setattr(scanner, "WORTH_COPYING_BYTES", 1)
    monkeypatch.setattr(transcoder, "_LEAST_BATCH_BYTES", random.choice([1, 20_000, 2**23]))
    monkeypatch.setattr(transcoder, "_BATCH_BYTES_PER_LEAF", 1)
    monkeypatch.setattr(transcoder, "_SLICE_WORK_BYTES", random.choice([1, 5000, 2**23]))
    required_share = random.choice([0, 0, 0.4, 1])
    schema = random_tables.random_schema(random, required_share=required_share)
    codec = random.choice(random_tables.CODECS)
    paths, contents = write_inputs(random, folder, schema, codec, required_share == 0)
    deleted = random_deletes(random, contents)
    options = {
        "codec": codec,
        "deleted": deleted,
        "row_group_rows": random.choice([None, None, 160]),
        "row_group_bytes": random.choice([2**27, 2**27, 20_000]),
        "page_rows": random.choice([3, 20, 20_000]),
        "page_bytes": random.choice([40, 500, 2**20]),
        "dictionary_bytes": random.choice([30, 400, 2**21]),
        "target": random.choice([2**30, 2**30, 25_000]),
    }
    tight = [
        {"threads": 2},
        {"transcoding_threads": 1, "row_group_bytes": 30_000},
        {"batch_bytes": 2000, "read_ahead_bytes": 3000, "segment_bytes": 10_000},
        {"transcoding_threads": 30_000},  # Leaves each too little for the larger chunks.
    ]
    limits = replace(TRANSCODING, **random.choice([{}, {}, *tight]))

    result = merged(schema, paths, limits=limits, **options)
    encoded = merged(schema, paths, copy_pages=False, **options)

    whole = pa.concat_tables(contents)
    live = whole.take([n for n in range(len(whole)) if n not in deleted])
    assert rows_in(result) == rows_in(encoded) == rows_of(live)
    is_exact = not result.bytes_copied and list(result.bytes_not_copied) == ["transcoded"]
    is_exact = is_exact and all(len(read(path).schema) == len(schema.fields) for path in paths)
    for file in result.files:
        checks.assert_sound_footer(schema, file.location)
        checks.assert_sound_metrics(schema, file)
        check_page_index(file.location, is_exact=is_exact)
    checks.assert_readers_agree(random, schema, result, encoded, live)
    assert by_datafusion(result) == by_datafusion(encoded)
    return result


def write_inputs(random, folder, schema, codec, is_all_optional):
    """Their paths, and their rows as the table now reads them."""
    paths, contents, evolves = [], [], random.random() < 0.4
    for number in range(random.randint(2, 6)):
        ids = range(1000 * number, 1000 * number + random.choice([1, 8, 65, 150]))
        older = older_schema(random, schema) if evolves and random.random() < 0.5 else schema
        content, path = random_tables.random_rows(random, older, ids), folder / f"{number}.parquet"
        own_codec = codec if random.random() < 0.7 else random.choice(random_tables.CODECS)
        if is_all_optional and random.random() < 0.3 and suits_polars(older):
            name = own_codec.replace("none", "uncompressed")
            write_with_polars(path, content, compression=name, data_page_size=200)
        else:
            share = 0.4 * is_all_optional
            random_tables.write_at_random(random, path, content, own_codec, duckdb_share=share)
        wanted = columns.arrow_schema(schema.fields)
        arrays = [
            content[f.name].cast(f.type) if f.name in content.column_names else [None] * len(ids)
            for f in wanted
        ]
        paths.append(path)
        contents.append(pa.table(arrays, schema=wanted))
    return paths, contents


def older_schema(random, schema):
    """Before some columns were added, and others promoted."""
    kept = [field for field in schema.fields[1:] if field.required or random.random() < 0.6]
    narrowed = [
        field.model_copy(update={"field_type": _NARROWER.get(field.field_type, field.field_type)})
        for field in kept
    ]
    return Schema(schema.fields[0], *narrowed)


def suits_polars(schema):
    return not any(kind in str(schema) for kind in ("map", "fixed", "uuid", "time"))


def random_deletes(random, contents):
    """The first row always stays."""
    deleted, first = set(), 0
    for content in contents if random.random() < 0.6 else ():
        rows = range(first, first := first + len(content))
        start, share = random.randrange(len(rows)), random.choice([0.03, 0.5, 0.97])
        scattered = [n for n in rows if random.random() < share]
        deleted.update(random.choice([(), rows, rows[start : start + 70], scattered, scattered]))
    return deleted - {0}


def by_datafusion(result):
    context = datafusion.SessionContext(datafusion.SessionConfig().with_target_partitions(1))
    return rows_of(*(context.read_parquet(f.location).to_arrow_table() for f in result.files))


def transcoded(tmp_path, schema, parts, write=write_with_pyarrow, **options):
    """One input for each list of values. Returns the only output, with its index proved."""
    paths = [write(tmp_path / f"{n}", table_of(schema, part)) for n, part in enumerate(parts)]
    result = merged(schema, paths, limits=TRANSCODING, **options)
    assert (result.bytes_copied, list(result.bytes_not_copied)) == (0, ["transcoded"])
    [file] = result.files
    check_page_index(file.location, is_exact=True)
    return file.location


def assert_every_reader_finds(location, values):
    assert read(location)["x"].to_pylist() == values
    assert polars.read_parquet(location)["x"].to_list() == values
    assert [x for (x,) in DUCKDB.read_parquet(location).fetchall()] == values
    context = datafusion.SessionContext(datafusion.SessionConfig().with_target_partitions(1))
    assert context.read_parquet(location).to_pydict()["x"] == values


def encodings_in(location):
    pages = (header.data_page_header for header in Dissected.of(location).headers)
    return ["plain" if page.encoding == structs.PLAIN else "coded" for page in pages if page]


@pytest.fixture
def each_input_is_a_slice(monkeypatch):
    monkeypatch.setattr(transcoder, "_SLICE_WORK_BYTES", 1)
    monkeypatch.setattr(page_copy, "LEAST_PAGE_BYTES", 2**30)


@pytest.mark.parametrize("dictionary_bytes", [1, 2**20])
@pytest.mark.parametrize("write", [write_with_pyarrow, write_with_duckdb, write_with_polars])
@pytest.mark.parametrize("in_lists", [False, True])
def test_no_byte_of_a_deleted_value_reaches_the_output(tmp_path, in_lists, write, dictionary_bytes):
    words = [f"secret-{n % 5}" if n % 3 == 0 else f"public-{n % 4}" for n in range(300)]
    schema = Schema(t.NestedField(1, "x", t.ListType(2, t.StringType(), False)))
    schema, values = (schema, [[w, None, w] for w in words]) if in_lists else (TEXTS, words)
    options = {"deleted": range(0, 600, 3), "codec": "none", "dictionary_bytes": dictionary_bytes}

    location = transcoded(tmp_path, schema, [values, values], write, **options)

    assert b"public" in Path(location).read_bytes()
    assert b"secr" not in Path(location).read_bytes()
    assert_every_reader_finds(location, 2 * [v for n, v in enumerate(values) if n % 3])


@pytest.mark.parametrize("dictionary_bytes", [1, 2**20])
def test_floats_keep_their_bits(tmp_path, dictionary_bytes):
    nans = [0x7FF8 << 48, 0xFFF8 << 48, (0x7FF8 << 48) + 1, (0x7FF0 << 48) + 1, 2**64 - 1]
    bits = np.array(100 * [*nans, 0, 2**63, 1, 0x7FF0 << 48, 0xFFF0 << 48], np.uint64)
    parts = [bits.view(np.float64), bits[::-1].copy().view(np.float64)]

    location = transcoded(tmp_path, DOUBLES, parts, dictionary_bytes=dictionary_bytes)

    assert read(location)["x"].to_numpy().tobytes() == np.concatenate(parts).tobytes()


@pytest.mark.usefixtures("each_input_is_a_slice")
@pytest.mark.parametrize("first", [None, "same"])
def test_plain_pages_follow_a_dictionary_that_is_full_or_empty(tmp_path, first):
    parts = [[first] * 100, [f"word {n}" for n in range(100)], [None] * 100, ["same"] * 100]

    location = transcoded(tmp_path, TEXTS, parts, dictionary_bytes=100)

    assert encodings_in(location)[1:] == ["plain"] * 3
    assert_every_reader_finds(location, [value for part in parts for value in part])


@pytest.mark.parametrize(("schema", "value"), [(TEXTS, None), (LONGS, None), (LISTS, [])])
def test_a_column_without_any_value_is_read_by_all(tmp_path, schema, value):
    location = transcoded(tmp_path, schema, [[value] * 50, [None] * 9], page_rows=20)

    assert_every_reader_finds(location, [value] * 50 + [None] * 9)


@pytest.mark.usefixtures("each_input_is_a_slice")
def test_indices_of_every_width_up_to_eighteen_bits_name_their_values(tmp_path):
    random = np.random.default_rng(0)
    parts = [np.zeros(100, np.int64)]
    parts += [np.append(random.permutation(2**bits + 1), [2**bits] * 41) for bits in range(18)]

    location = transcoded(tmp_path, LONGS, parts)

    assert set(encodings_in(location)) == {"coded"}
    assert_every_reader_finds(location, np.concatenate(parts).tolist())


@pytest.mark.usefixtures("each_input_is_a_slice")
@pytest.mark.parametrize("dictionary_bytes", [1, 2**24])
def test_text_of_any_length_is_kept_and_bounded(tmp_path, dictionary_bytes):
    lengths = [*range(70), 4096, 4097, 2**20 + 1]
    parts = [[letter * n for n in lengths] for letter in ("\0", "a", "\U0010ffff")]

    location = transcoded(tmp_path, TEXTS, parts, page_rows=2, dictionary_bytes=dictionary_bytes)

    assert_every_reader_finds(location, [value for part in parts for value in part])


def test_a_list_longer_than_a_page_stays_in_one(tmp_path):
    values = [[1], [*range(5000)], None, [], [None] * 3000, [2]]

    location = transcoded(tmp_path, LISTS, [values, values], page_bytes=64, deleted=[0, 7, 11])

    assert_every_reader_finds(
        location, [v for n, v in enumerate(2 * values) if n not in (0, 7, 11)]
    )


def test_a_column_is_transcoded_before_and_after_pages_of_it_are_copied(tmp_path):
    schema = Schema(t.NestedField(1, "x", t.LongType()), t.NestedField(2, "y", t.LongType()))
    sizes, wanted = [10, 50_000, 10], columns.arrow_schema(schema.fields)
    contents = [pa.table([np.arange(n), np.zeros(n, int)], schema=wanted) for n in sizes]
    paths = [
        write_with_pyarrow(tmp_path / f"{n}", content, use_dictionary=["y"])
        for n, content in enumerate(contents)
    ]

    result = merged(schema, paths, limits=TRANSCODING)

    assert result.bytes_copied
    assert transcoded_bytes(result)
    assert [read(file.location) for file in result.files] == [pa.concat_tables(contents)]


def with_levels(path, schema, values, levels):
    """The first leaf's levels are replaced. Its values stay."""
    options = {"compression": "none", "data_page_version": "1.0", "use_dictionary": False}
    file = Dissected.of(write_with_pyarrow(path, table_of(schema, values), **options))
    [[header, body]] = file.pages[0]
    for _ in levels:
        body = body[4 + int.from_bytes(body[:4], "little") :]
    body = b"".join(len(run).to_bytes(4, "little") + run for run in levels) + body
    header.compressed_page_size = header.uncompressed_page_size = len(body)
    file.pages[0] = [[header, body]]
    return file.save(path)


_PAIR = t.StructType(t.NestedField(3, "a", t.LongType()), t.NestedField(4, "b", t.LongType()))
PAIRS = Schema(t.NestedField(1, "x", t.ListType(2, _PAIR, element_required=False)))


def runs_of(*levels):
    return b"".join(bytes([2, level]) for level in levels)


@pytest.mark.parametrize(
    ("schema", "values", "levels"),
    [
        (LISTS, [[1, 2], [3]], [runs_of(0, 1, 0), runs_of(3, 1, 3)]),
        (PAIRS, [[{"a": 1, "b": 2}], []], [runs_of(0, 0), runs_of(4, 3)]),
        (LONGS, [1, 2, 3, 4], [b"\x09\x01"]),
    ],
    ids=["an empty list goes on", "leaves differ in length", "a packed run is cut off"],
)
def test_levels_that_pyarrow_refuses_are_refused(tmp_path, schema, values, levels):
    sound = write_with_pyarrow(tmp_path / "sound", table_of(schema, values))
    bad = with_levels(tmp_path / "bad", schema, values, levels)
    with pytest.raises(BadFileError, match=str(bad)):
        merged(schema, [sound, bad], copy_pages=False)

    with pytest.raises(BadFileError, match=str(bad)):
        merged(schema, [sound, bad], limits=TRANSCODING)
