"""What a footer says of its file stays true of the output. The Java tests ask the writers too."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets import CompactionError, Policy, compact
from compaction_assets_tests.directory import readings
from compaction_assets_tests.directory.readings import parquet_files

SPARK = "org.apache.spark."
SPARK_SCHEMA = SPARK + "sql.parquet.row.metadata"
DAY = pa.array([-200_000], pa.date32())


def write(folder, *files):
    """Each file is its columns besides `id`, and its entries."""
    for number, (columns, entries) in enumerate(files):
        texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in entries.items()}
        table = pa.table({"id": [number], **columns}, metadata=texts)
        pq.write_table(table, folder / f"{number}.parquet")


def compacted_entries(folder):
    readings.compact_fully(folder)
    entries = pq.read_metadata(*parquet_files(folder)).metadata
    return {key.decode(): value.decode() for key, value in entries.items()}


def refusal(folder):
    (partition,) = compact(folder, Policy(min_input_files=2)).partitions
    assert partition.refused
    assert len(parquet_files(folder)) == 2
    return partition.skipped


def geo(**details):
    column = {"encoding": "WKB", "geometry_types": ["Point"], **details}
    described = {"version": "1.1.0", "primary_column": "shape", "columns": {"shape": column}}
    return {"shape": [b"wkb"]}, {"geo": described}


def spark_schema(**types):
    fields = [
        {"name": name, "type": kind, "nullable": True, "metadata": {}}
        for name, kind in {"id": "long", **types}.items()
    ]
    return {"type": "struct", "fields": fields}


def test_an_unknown_entry_stays_only_if_all_files_agree(tmp_path):
    write(tmp_path, ({}, {"team": "a", "rows": "1", "once": "x"}), ({}, {"team": "a", "rows": "2"}))

    entries = compacted_entries(tmp_path)

    assert [entries.get(key) for key in ("team", "rows", "once")] == ["a", None, None]


@pytest.mark.parametrize(
    ("first", "second", "united"),
    [
        ([0, 0, 1, 1], [-5, 0.5, 0.5, 9], [-5, 0, 1, 9]),
        ([0, 0, 0, 1, 1, 1], [0, 0, -2, 3, 1, 1], [0, 0, -2, 3, 1, 1]),
        ([0, 0, 1, 1], None, None),
        ([0, 0, 1, 1], [0, 0, 0, 1, 1, 1], None),
        ([0, 0, 1, 1], [170, 0, -170, 1], None),
    ],
)
def test_a_bounding_box_covers_every_file_or_is_left_out(tmp_path, first, second, united):
    write(tmp_path, geo(bbox=first), geo(bbox=second, geometry_types=["Polygon"]))

    column = json.loads(compacted_entries(tmp_path)["geo"])["columns"]["shape"]

    assert column.get("bbox") == united
    assert column["geometry_types"] == ["Point", "Polygon"]


@pytest.mark.parametrize(
    "other",
    [
        geo(crs={"id": {"code": 3857}}),
        geo(crs=None),
        geo(edges="spherical"),
        ({"shape": [b"x"]}, {}),
    ],
)
def test_geometries_that_mean_different_things_are_refused(tmp_path, other):
    write(tmp_path, geo(), other)

    assert "'shape'" in refusal(tmp_path)


@pytest.mark.parametrize(
    "old",
    [{SPARK + "version": "2.4.8"}, {SPARK + "version": "3.5.1", SPARK + "legacyDateTime": ""}],
)
def test_dates_of_two_calendars_are_refused(tmp_path, old):
    write(tmp_path, ({"day": DAY}, old), ({"day": DAY}, {SPARK + "version": "3.5.1"}))

    assert "calendars" in refusal(tmp_path)


def test_sparks_schema_gains_the_columns_of_every_file(tmp_path):
    months, names = "interval year to month", {"type": "array", "elementType": "string"}
    write(
        tmp_path,
        ({"term": pa.array([1], "int32")}, {SPARK_SCHEMA: spark_schema(term=months)}),
        ({"names": [["a"]]}, {SPARK_SCHEMA: spark_schema(names=names)}),
    )

    found = json.loads(compacted_entries(tmp_path)[SPARK_SCHEMA])["fields"]

    assert [field["name"] for field in found] == pq.read_table(tmp_path).column_names
    assert {field["name"]: field["type"] for field in found} == {
        "id": "long",
        "term": months,
        "names": names,
    }


def test_sparks_schema_is_left_out_after_a_promotion(tmp_path):
    write(
        tmp_path,
        ({"x": pa.array([1], "int32")}, {SPARK_SCHEMA: spark_schema(x="integer")}),
        ({"x": [2**40]}, {SPARK_SCHEMA: spark_schema(x="long")}),
    )

    assert SPARK_SCHEMA not in compacted_entries(tmp_path)


@pytest.mark.parametrize("other", [{}, {SPARK_SCHEMA: spark_schema(term="integer")}])
def test_a_spark_interval_never_becomes_a_number(tmp_path, other):
    columns = {"term": pa.array([1], "int32")}
    write(
        tmp_path, (columns, {SPARK_SCHEMA: spark_schema(term="interval month")}), (columns, other)
    )

    assert "'term'" in refusal(tmp_path)


def test_categories_keep_their_order_and_their_unused_values(tmp_path):
    grades = ["low", "mid", "high", "unused"]
    files = ({"x": pa.DictionaryArray.from_arrays([n], grades, ordered=True)} for n in (2, 0))
    write(tmp_path, *((columns, {}) for columns in files))

    readings.compact_fully(tmp_path)

    (found,) = pq.read_table(tmp_path)["x"].chunks
    assert found.type.ordered
    assert found.dictionary.to_pylist() == grades


def ranked(*categories):
    return {"x": pa.DictionaryArray.from_arrays([0], categories, ordered=True)}, {}


def test_a_new_category_takes_its_place_in_the_order(tmp_path):
    write(tmp_path, ranked("low", "high"), ranked("low", "mid", "high"), ranked("none", "low"))

    readings.compact_fully(tmp_path)

    (found,) = pq.read_table(tmp_path)["x"].chunks
    assert found.dictionary.to_pylist() == ["none", "low", "mid", "high"]


def test_categories_in_opposite_orders_stop_the_rewrite(tmp_path):
    write(tmp_path, ranked("low", "high"), ranked("high", "low"))

    with pytest.raises(CompactionError, match="'x' ranks"):
        compact(tmp_path, Policy(min_input_files=2))

    assert len(parquet_files(tmp_path)) == 2


def test_indices_widen_when_the_categories_outgrow_them(tmp_path):
    for start in (0, 100):
        ids = pa.arange(start, start + 100)
        labels = ids.cast("string").cast(pa.dictionary(pa.int8(), pa.string()))
        pq.write_table(pa.table({"id": ids, "x": labels}), tmp_path / f"{start}.parquet")

    readings.compact_fully(tmp_path)

    assert all(row["x"] == str(row["id"]) for row in pq.read_table(tmp_path).to_pylist())
