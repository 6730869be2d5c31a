"""Tables with locations that PyArrowFileIO would take for others."""

import pytest

from compaction_assets import CompactionError, Policy, compact, maintain
from compaction_assets_tests.kit.lake import local


def configure(table, properties):
    table.refresh().transaction().set_properties(properties).commit_transaction()


@pytest.mark.parametrize("name", ["part.parquet#2", "pa\trt.parquet"])
def test_input_that_would_be_read_from_its_twin_is_refused(lake, name):
    table, files = lake.create(), []
    for number, each in enumerate(["part.parquet", name]):
        written = lake.write(table, [{"id": number, "city": "Oslo"}])
        local(written.file_path).rename(local(location := f"{table.location()}/data/{each}"))
        files.append(lake.describe(table, location, 1))
    lake.commit(table, files)

    with lake.unchanged(table), pytest.raises(CompactionError, match="FsspecFileIO"):
        compact(table, Policy(min_input_files=2))


@pytest.mark.parametrize("key", ["write.data.path", "write.metadata.path"])
def test_folder_with_a_line_break_is_refused_before_the_rewrite(lake, key):
    table = lake.fragmented()
    configure(table, {key: f"{table.location()}/new\n"})

    with lake.unchanged(table), pytest.raises(CompactionError, match=key):
        compact(table)


@pytest.mark.parametrize("step", [{"expire_older_than": "0s"}, {"compute_stats": True}])
def test_old_metadata_under_such_a_name_does_not_fail_a_step_that_has_committed(lake, step):
    table = lake.fragmented()
    folder, before = f"{table.location()}/metadata", lake.ids(table)
    configure(table, {"write.metadata.path": f"{folder}\n"})
    misnamed = table.metadata_location
    configure(
        table,
        {
            "write.metadata.path": folder,
            "write.metadata.delete-after-commit.enabled": "true",
            "write.metadata.previous-versions-max": "2",
        },
    )
    lake.append_events(table)
    assert "\n" in misnamed
    assert table.refresh().metadata.metadata_log[0].metadata_file == misnamed

    maintain(table, **step)

    assert misnamed not in [entry.metadata_file for entry in table.refresh().metadata.metadata_log]
    assert set(before) < set(lake.ids(table))
