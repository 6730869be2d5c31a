"""The staged record as a stored format."""

import json

import pytest

from compaction_assets import CommitOutcomeUnknownError, Policy, compact, prepare
from compaction_assets_tests.kit.faults import FaultyCatalog, FaultyFileIO, raising
from compaction_assets_tests.pipeline.staging import fragmented, outputs, staging_files

DAMAGE = {
    "empty": lambda data: b"",
    "cut off": lambda data: data[: len(data) // 2],
    "not text": lambda data: b"\xff\xfe\x00" + data,
    "not an object": lambda data: b"[1]",
    "no content": lambda data: b'{"format_version": 1}',
    "a changed digit": lambda data: data.replace(b'"rows":5', b'"rows":4'),
    "changed notes": lambda data: data.replace(b'"inputs"', b'"imputs"'),
    "newer": lambda data: json.dumps({"format_version": 3, "crc32": "of another kind"}).encode(),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_unreadable_record_is_named_and_kept_and_blocks_nothing(lake, kind):
    table = fragmented(lake, ["Oslo", "Rome"])
    prepare(table, Policy(where="city = 'Oslo'"))
    (record,), its_outputs = staging_files(table), outputs(lake)
    prepare(table)
    sound_outputs = outputs(lake) - its_outputs
    record.write_bytes(DAMAGE[kind](record.read_bytes()))

    report = compact(table)

    (warning,) = report.warnings
    assert record.name in warning
    assert ("upgrade to commit it" if kind == "newer" else "is corrupt") in warning
    assert staging_files(table) == [record]
    assert its_outputs <= outputs(lake) - set(lake.locations(table))
    assert sound_outputs < set(lake.locations(table))
    assert len(lake.files(table)) == 2
    assert lake.ids(table) == list(range(10))


def test_other_files_in_the_staging_folder_are_left_alone(lake):
    table = fragmented(lake)
    prepare(table)
    stranger = staging_files(table)[0].with_name("notes.staged.json")
    stranger.write_text("mine")

    assert compact(table).warnings == ()
    assert staging_files(table) == [stranger]


def test_records_go_to_the_staging_location(lake, tmp_path):
    table = fragmented(lake)
    policy = Policy(staging_location=f"file://{tmp_path}/elsewhere/")
    prepare(table, policy)
    staged = outputs(lake)

    assert len(list(tmp_path.glob(f"elsewhere/{table.metadata.table_uuid}/*.staged.json"))) == 1
    assert staging_files(table) == []
    compact(table, policy)
    assert set(lake.locations(table)) == staged


def test_no_secret_reaches_a_record_or_a_mark(lake, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush-environment")
    monkeypatch.setattr("sys.argv", ["compact", "--token=hush-argument"])
    lake.catalog.properties["token"] = "hush-catalog"
    table = fragmented(lake, **{"s3.secret-access-key": "hush-table"})
    table.config = {"s3.session-token": "hush-vended"}
    assert {"hush-catalog", "hush-table"} <= set(table.io.properties.values())
    seen = {}

    def look(verb, location):
        seen.update(
            {
                file.name.split(".")[1].split("-")[0]: file.read_text()
                for file in staging_files(table)
            }
        )

    io = FaultyFileIO.on(table, look)
    io.properties = {**lake.load(table).io.properties}
    FaultyCatalog.on(table, before=raising(ConnectionError("https://me:hush-error@catalog")))
    staged = prepare(table)
    with pytest.raises(CommitOutcomeUnknownError):
        staged.commit()
    staged.discard()
    look("", "")

    assert sorted(seen) == ["intent", "staged", "started", "tombstone"]
    assert "hush" not in "".join(seen.values())
