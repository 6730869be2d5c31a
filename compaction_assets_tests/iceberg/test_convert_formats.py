"""ORC and Avro files become Parquet when asked, and never pass for healthy until then."""

import io
import tempfile

import fastavro
import pyarrow as pa
import pyorc
import pytest

from compaction_assets import CompactionError, Policy, compact, plan
from compaction_assets.iceberg.foreign import avro as avro_reader
from compaction_assets.iceberg.foreign import orc as orc_reader
from compaction_assets.parquet.read.source import MappingError
from compaction_assets_tests.iceberg.deletes.tables import CITY, ID, MergeOnRead
from compaction_assets_tests.kit import locations
from compaction_assets_tests.kit.avro_files import DATA, EQUALITY_DELETES, POSITION_DELETES
from compaction_assets_tests.kit.reference_reader import PATH_FIELD, POSITION_FIELD

# Under other names than the table's, and in another order.
ROWS = [(CITY, "town", "string"), (ID, "number", "long")]
POSITIONS = [(PATH_FIELD, "file_path", "string"), (POSITION_FIELD, "pos", "long")]


def avro(fields, rows, codec="deflate") -> bytes:
    described = [
        {"name": name, "type": ["null", kind], "field-id": id} for id, name, kind in fields
    ]
    records = [
        {name: value for (_, name, _), value in zip(fields, row, strict=True)} for row in rows
    ]
    fastavro.writer(
        data := io.BytesIO(), {"type": "record", "name": "r", "fields": described}, records, codec
    )
    return data.getvalue()


def orc(fields, rows) -> bytes:
    kinds = {
        name: pyorc.String() if kind == "string" else pyorc.BigInt() for _, name, kind in fields
    }
    for id, name, _ in fields:
        kinds[name].set_attributes({"iceberg.id": str(id)})
    with pyorc.Writer(data := io.BytesIO(), pyorc.Struct(**kinds)) as writer:
        writer.writerows(rows)
    return data.getvalue()


@pytest.fixture
def table(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield MergeOnRead(tmp_path / "table")
    assert not list(scratch.iterdir())


def add(table, write, fields, rows, content=DATA, damage=bytes, **more) -> str:
    location = locations.new_location(table.catalog.metadata, "data", f".{write.__name__}")
    with open(locations.path_of(location), "wb") as file:
        file.write(damage(write(fields, rows)))
    described = table.rival.describe(
        location, 1, ("Oslo",), content, record_count=len(rows), **more
    )
    table.rival.add(described)
    return location


@pytest.mark.parametrize("write", [avro, orc])
def test_data_and_both_kinds_of_delete_are_read_by_field_id(table, write):
    table.append(rows=100)
    location = add(table, write, ROWS, [("Oslo", id) for id in range(100, 5100)])
    add(table, write, POSITIONS, [(location, 0), (location, 4999)], POSITION_DELETES)
    add(table, write, ROWS[1:], [(0,), (101,)], EQUALITY_DELETES, equality_ids=[ID])
    before = plan(table.load())
    assert (before.groups, before.partitions[0].foreign_files) == ([], 2)
    assert "Set convert_formats" in before.warnings[0]

    report = compact(table.load(), Policy(convert_formats=True, verify="content"))

    assert table.ids() == [*range(1, 100), *range(102, 5099)]
    assert [file.data_file["file_format"] for file in table.rival.live()] == ["PARQUET"]
    assert not report.warnings
    assert not plan(table.load(), Policy(convert_formats=True)).groups


@pytest.mark.parametrize("codec", ["null", "snappy", "zstandard"])
def test_avros_codecs(table, codec):
    add(table, avro, ROWS, [("Oslo", 7)], damage=lambda _: avro(ROWS, [("Oslo", 7)], codec))

    compact(table.load(), Policy(convert_formats=True))

    assert table.ids() == [7]


@pytest.mark.parametrize("write", [avro, orc])
@pytest.mark.parametrize("fault", ["cut off", "wrong type", "wrong count"])
def test_a_file_that_cannot_be_carried_over_is_named(table, write, fault):
    damage = {
        "cut off": lambda data: data[:-20],
        "wrong type": lambda _: write([(ID, "id", "string")], [("7",)]),
        "wrong count": lambda _: write(ROWS, [("Oslo", 1), ("Oslo", 2)]),
    }
    location = add(table, write, ROWS, [("Oslo", 7)], damage=damage[fault])
    head = table.rival.head

    with pytest.raises(CompactionError, match=location):
        compact(table.load(), Policy(convert_formats=True))

    assert table.rival.head == head


def test_avro_records_of_one_short_name_are_kept_apart():
    def record(name, *fields):
        return {
            "type": "record",
            "name": name,
            "fields": [{"name": n, "type": t} for n, t in fields],
        }

    first, second = record("x.Info", ("a", "long")), record("y.Info", ("b", "long"))
    schema = record("x.Row", ("p", first), ("q", second), ("r", "Info"), ("s", "y.Info"))
    row = {"p": {"a": 1}, "q": {"b": 2}, "r": {"a": 3}, "s": {"b": 4}}
    fastavro.writer(data := io.BytesIO(), schema, [row])

    fields, rows = avro_reader.read(io.BytesIO(data.getvalue()))

    assert pa.array(list(rows), pa.struct(fields)).to_pylist() == [row]


def test_an_orc_map_whose_keys_could_collapse_is_refused():
    with pyorc.Writer(data := io.BytesIO(), "struct<m:map<double,string>>") as writer:
        writer.write(({0.0: "zero"},))

    with pytest.raises(MappingError, match="float keys"):
        orc_reader.read(data)
