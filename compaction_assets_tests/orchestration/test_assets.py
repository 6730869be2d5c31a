import dagster as dg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets import CompactionError, compaction_definitions
from compaction_assets.iceberg.commits import proposal
from compaction_assets.iceberg.target import IcebergTarget
from compaction_assets_tests.orchestration import file_ios
from compaction_assets_tests.orchestration.site import COMPACTED, REWRITTEN, TABLE, error_of


def checks_of(result) -> dict[str, bool]:
    return {check.check_name: check.passed for check in result.get_asset_check_evaluations()}


def test_one_partition_is_compacted_and_described(site):
    ids = site.create()

    result = site.materialize(site.definitions(), "day=2")

    assert result.success
    assert site.files_by_day() == {1: 5, 2: 1, 3: 5}
    assert site.ids() == ids
    assert checks_of(result) == {"rows_kept": True, "file_sizes": False}
    (output,) = site.outputs()
    shown = site.shown(COMPACTED)["day=2"]
    assert (shown["files_before"], shown["files_after"], shown["rows_rewritten"]) == (5, 1, 10)
    assert shown["bytes_before"] > shown["bytes_after"] == output.stat().st_size
    assert [int(shown["snapshot_id"])] == site.compactions()
    assert shown["commit_attempts"] == 1
    planned_from = site.catalog.load_table(TABLE).current_snapshot().parent_snapshot_id
    assert site.shown(REWRITTEN)["day=2"]["snapshot_id"] == str(planned_from)


def test_range_lands_in_one_snapshot_with_figures_for_each_partition(site):
    ids = site.create(days=(1, 2, 2, 3))

    assert site.materialize(site.definitions(), "day=1", "day=2").success

    assert site.files_by_day() == {1: 1, 2: 1, 3: 5}
    assert site.ids() == ids
    assert len(site.compactions()) == 1
    for asset in REWRITTEN, COMPACTED:
        before = {key: shown["files_before"] for key, shown in site.shown(asset).items()}
        assert before == {"day=1": 5, "day=2": 10}


def test_run_config_changes_the_policy_and_the_reason_for_idling_is_shown(site):
    site.create()
    config = {"ops": {"db__events__rewritten": {"config": {"policy": {"min_input_files": 9}}}}}

    assert site.materialize(site.definitions(), "day=1", config=config).success

    assert site.outputs() == site.records() == []
    assert "min_input_files is 9" in site.shown(REWRITTEN)["day=1"]["summary"]
    shown = site.shown(COMPACTED)["day=1"]
    assert shown["files_after"] == 5
    assert int(shown["snapshot_id"]) == site.catalog.load_table(TABLE).metadata.current_snapshot_id


def test_size_check_warns_of_a_partition_that_is_still_fragmented(site):
    site.create()

    result = site.materialize(site.definitions(), "day=1", assets=[COMPACTED])

    assert result.success
    assert checks_of(result) == {"rows_kept": True, "file_sizes": False}


def test_key_typed_by_a_user_matches_nothing(site):
    site.create()
    # The partition sensor would remove it, once the table has changed.
    site.tick(defs := site.definitions(), "partition")
    site.instance.add_dynamic_partitions("compaction__test__db__events", ["../typo"])

    assert site.materialize(defs, "../typo").success

    assert site.outputs() == []
    assert "no such partition" in site.shown(COMPACTED)["../typo"]["summary"]


@pytest.mark.parametrize("steps", [1, 3])
def test_first_error_is_reported_and_every_output_removed(site, steps):
    site.create()
    files = site.live_files()
    files[5].unlink()

    defs = site.definitions(policy={"max_concurrent_groups": steps})
    result = site.materialize(defs, "day=1", "day=3")

    assert files[5].name in error_of(result)
    assert "cancelled" not in error_of(result)
    assert site.outputs() == site.records() == []
    assert site.live_files() == files


def test_conflict_fails_the_commit_and_deleted_rows_stay_deleted(site):
    ids = site.create(days=[1])
    defs = site.definitions()
    site.materialize(defs, "day=1", assets=[REWRITTEN])
    site.catalog.load_table(TABLE).delete("id < 2")

    result = site.materialize(defs, "day=1", assets=[COMPACTED])

    assert "day=1 in db.events was dropped" in error_of(result)
    assert site.ids() == ids[2:]
    assert site.outputs() == site.records() == []


def test_unpartitioned_table_with_an_awkward_name_is_compacted(site):
    identifier = ("São Paulo", "raw", "click-stream v1.2")
    ids = site.create(identifier, partitioned=False)
    defs = site.definitions(tables=["São Paulo.raw.`click-stream v1.2`"])

    result = site.materialize(defs, "unpartitioned", assets=defs.resolve_all_asset_keys())

    assert result.success
    assert len(site.live_files(identifier)) == 1
    assert site.ids(identifier) == ids


def test_every_partition_value_gets_a_key_that_materializes(site):
    cities = ["São Paulo", "", None, "null", "a/b=c", "a...b", "[x],y|z", " x\n"]
    site.catalog.create_namespace("db")
    table = site.catalog.create_table(TABLE, pa.schema([("id", pa.int64()), ("city", pa.string())]))
    with table.update_spec() as spec:
        spec.add_identity("city")
    for first in 0, len(cities):
        table.append(pa.table({"id": range(first, first + len(cities)), "city": cities}))
    defs = site.definitions(policy={"min_input_files": 2})
    site.tick(defs, "partition")
    keys = site.instance.get_dynamic_partitions("compaction__test__db__events")

    assert site.materialize(defs, keys[0], keys[-1]).success

    assert {"city=São Paulo", "city=null"} < set(keys)
    assert len(keys) == len(site.live_files()) == len(cities)
    assert site.shown(COMPACTED).keys() == set(keys)
    assert site.ids() == list(range(2 * len(cities)))


def test_rows_check_fails_when_a_new_file_is_not_what_was_written(site):
    site.create(days=[1])
    site.materialize(site.definitions(), "day=1", assets=[REWRITTEN])
    (output,) = site.outputs()
    file_ios.interruptions.append(lambda: pq.write_table(pq.ParquetFile(output).read()[1:], output))

    defs = site.definitions(file_ios.use(file_ios.Overtaken))
    result = site.materialize(defs, "day=1", assets=[COMPACTED])

    assert checks_of(result) == {"rows_kept": False, "file_sizes": True}


def test_rows_check_fails_when_the_commit_leaves_the_new_files_out(site, monkeypatch):
    site.create(days=[1])
    monkeypatch.setattr(proposal, "_outputs", lambda _: [])

    assert not checks_of(site.materialize(site.definitions(), "day=1"))["rows_kept"]


@pytest.mark.parametrize("is_lost", [True, False], ids=["erased", "deleted by another writer"])
def test_rows_check_tells_a_lost_file_from_a_later_delete(site, monkeypatch, is_lost):
    site.create(days=[1])
    publish = IcebergTarget.publish

    def publish_and_remove(*arguments):
        publication = publish(*arguments)
        if is_lost:
            site.outputs()[0].unlink()
        else:
            site.catalog.load_table(TABLE).delete()
        return publication

    monkeypatch.setattr(IcebergTarget, "publish", publish_and_remove)

    assert checks_of(site.materialize(site.definitions(), "day=1"))["rows_kept"] != is_lost


def test_users_own_io_manager_is_never_given_our_values(site):
    class TablesOnly(dg.IOManager):
        def handle_output(self, context, obj):
            assert obj is None

        def load_input(self, context):
            raise NotImplementedError

    site.create()
    own = dg.Definitions(resources={"io_manager": TablesOnly()})

    assert site.materialize(dg.Definitions.merge(own, site.definitions()), "day=1").success
    assert site.files_by_day()[1] == 1


def test_secrets_reach_neither_events_nor_stored_values(site, monkeypatch, capfd):
    site.create()
    monkeypatch.setenv("LAKE_SECRET", "hunter2hunter2")
    secret = {"s3.secret-access-key": dg.EnvVar("LAKE_SECRET")}
    defs = site.definitions(file_ios.use(file_ios.Indiscreet) | secret)

    result = site.materialize(defs, "day=1")

    assert "bad key ***" in error_of(result)
    logged = repr([result.dagster_run, site.instance.all_logs(result.run_id), capfd.readouterr()])
    assert '"type":"result/3"' in logged
    assert "hunter2" not in logged


def test_password_in_a_catalog_error_is_not_logged_as_its_cause(site):
    properties = {"type": "sql", "uri": "sqlite://user:hunter2@/catalog.db?password=hunter2"}
    defs = compaction_definitions(catalog="test", tables=[TABLE], catalog_properties=properties)
    request = dg.RunRequest(run_config={"ops": {"plan": {"config": {"table": TABLE}}}})

    result = site.launch(defs, "rewrite", request)

    assert "Cannot open the catalog 'test'" in error_of(result)
    assert "hunter2" not in repr(site.instance.all_logs(result.run_id))


def test_variable_is_not_taken_for_a_folder_of_its_name(site):
    with pytest.raises(CompactionError, match="must be a path"):
        site.definitions(tables=False, directories={"logs": dg.EnvVar("LOGS")})
