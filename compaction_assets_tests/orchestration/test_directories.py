import os
import re

import dagster as dg
import pytest

from compaction_assets import InvalidPolicyError, Policy, compact, compaction_definitions, prepare
from compaction_assets.directory.stores.local_store import LocalStore
from compaction_assets.orchestration.factory import definitions_from_file
from compaction_assets_tests.directory.archive import MONTH_AND_TABLE, Archive
from compaction_assets_tests.manual.pages import example
from compaction_assets_tests.orchestration.site import error_of

ASSETS = [dg.AssetKey(["archive", "rewritten"]), dg.AssetKey(["archive", "compacted"])]
MERGED = ["day=1/day_1.parquet", "day=2/day_2.parquet"]


@pytest.fixture
def archive(tmp_path):
    made = Archive(tmp_path / "events")
    made.add_many(3, "day=1")
    made.add_many(2, "day=2")
    return made


@pytest.fixture
def defs(archive):
    """pyiceberg knows no catalog of this name, so a call to it would fail."""
    return compaction_definitions(catalog="test", directories={"archive": archive.path})


def scheduled(site, defs):
    with dg.build_schedule_context(site.instance) as context:
        schedule = defs.resolve_schedule_def("backfill_schedule__test__compaction")
        return schedule.evaluate_tick(context).run_requests


def checks(result):
    return {check.check_name: check.passed for check in result.get_asset_check_evaluations()}


def add_clash(archive):
    archive.add("day=3/a.parquet", x=1)
    archive.add("day=3/b.parquet", x="one")


def test_materializing_a_group_compacts_only_that_one(site, archive, defs):
    result = site.materialize(defs, "day=1", assets=ASSETS)

    assert result.success
    assert checks(result) == {"rows_kept": True, "file_sizes": False}
    assert archive.names() == [MERGED[0], "day=2/in-003.parquet", "day=2/in-004.parquet"]
    for asset in ASSETS:
        shown = site.shown(asset)["day=1"]
        assert (shown["files_before"], shown["files_after"], shown["rows_rewritten"]) == (3, 1, 6)
        assert not re.search("snapshot|manifest", " ".join(shown))


def test_sensors_compact_then_rest_until_files_arrive(site, archive, defs):
    assert "partitions added: 2" in site.tick(defs, "partition").skip_message
    assert site.follow(defs, "rewrite").success
    assert archive.ids() == archive.written
    assert not site.tick(defs, "rewrite").run_requests

    result = site.follow(defs, "commit")

    assert checks(result) == {"rows_kept": True, "file_sizes": True}
    assert archive.names() == MERGED
    before = archive.state()
    for role in ("partition", "rewrite", "commit", "sweep"):
        assert not site.tick(defs, role).run_requests
    assert archive.state() == before

    archive.add_many(1, "day=2")
    (request,) = site.tick(defs, "rewrite").run_requests
    assert request.run_config["ops"]["plan"]["config"]["partitions"] == ["day=2"]


def test_partitions_are_a_patterns_groups_under_awkward_folders(shared_site, archive):
    site = shared_site
    folders = [".", "São Paulo|[1]"]
    archive.add(*(f"{at}/2026050{day}_1200_a b.parquet" for at in folders for day in (1, 2)))
    options = {"path": str(archive.path), "name_pattern": MONTH_AND_TABLE}
    defs = compaction_definitions(catalog="test", directories={"archive": options})

    (request,) = scheduled(site, defs)
    result = site.launch(defs, "backfill", request)

    assert checks(result) == {"rows_kept": True, "file_sizes": True}
    assert len(site.shown(ASSETS[1])) == 2
    assert archive.names()[:2] == ["202605_a b.parquet", "São Paulo|[1]/202605_a b.parquet"]
    assert archive.ids() == archive.written
    assert not scheduled(site, defs)


def test_one_schedule_serves_a_table_and_a_directory(shared_site, archive):
    site = shared_site
    ids = site.create(days=[1])
    # Each of these options applies to only one of the two.
    policy = Policy(where="day = 1", max_columns=10)
    defs = site.definitions(directories={"archive": archive.path}, policy=policy)

    results = [site.launch(defs, "backfill", request) for request in scheduled(site, defs)]

    assert [result.success for result in results] == [True, True]
    assert (site.files_by_day(), site.ids()) == ({1: 1}, ids)
    assert (archive.names(), archive.ids()) == (MERGED, archive.written)


def test_unreachable_catalog_does_not_hold_up_a_directory(site, archive):
    directories = {"archive": archive.path}
    defs = compaction_definitions(catalog="test", tables=["db.events"], directories=directories)

    (request,) = site.tick(defs, "rewrite").run_requests

    assert request.tags["compaction/table"] == "archive"


def test_missing_folder_is_named_by_the_tick(site, tmp_path):
    defs = compaction_definitions(catalog="test", directories={"archive": tmp_path / "nowhere"})

    with pytest.raises(dg.Failure, match="nowhere does not exist"):
        site.tick(defs, "rewrite")


def test_refused_group_is_named_by_the_sensor_the_schedule_and_the_check(
    shared_site, archive, defs
):
    site = shared_site
    add_clash(archive)
    compact(archive.path)

    assert "in day=3, the column 'x' is" in site.tick(defs, "rewrite").skip_message
    (request,) = scheduled(site, defs)
    assert request.run_config["ops"]["plan"]["config"]["partitions"] == ["day=3"]
    assert "the column 'x' is" in error_of(site.launch(defs, "backfill", request))
    assert not checks(site.materialize(defs, "day=1", assets=ASSETS))["file_sizes"]


def test_changed_file_costs_only_its_group(site, archive, defs):
    prepare(archive.path)
    os.utime(archive.path / "day=2" / "in-003.parquet", (1, 1))

    result = site.follow(defs, "commit")

    assert result.success
    assert checks(result) == {"rows_kept": True, "file_sizes": False}
    assert archive.names() == [MERGED[0], "day=2/in-003.parquet", "day=2/in-004.parquet"]


def test_rows_kept_fails_when_the_new_file_lacks_rows(site, archive, defs, monkeypatch):
    prepare(archive.path)
    flush = LocalStore.flush

    def lose_an_output(store, folder):
        if folder.endswith("day=2"):
            (archive.path / MERGED[0]).unlink(missing_ok=True)
        flush(store, folder)

    monkeypatch.setattr(LocalStore, "flush", lose_an_output)

    assert not checks(site.follow(defs, "commit"))["rows_kept"]


def test_sweep_sensor_ends_a_swap_that_was_cut_short(site, archive, defs, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    staged = prepare(archive.path)
    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "delete", interrupt)
        with pytest.raises(KeyboardInterrupt):
            staged.commit()
    assert archive.ids() != archive.written

    site.tick(defs, "sweep")

    assert archive.ids() == archive.written
    assert checks(site.follow(defs, "commit"))["rows_kept"]
    site.tick(defs, "sweep")
    assert archive.names() == MERGED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("directories: [/data]", "directories must map names to paths"),
        ("directories: {a: }", "a: path must be a path"),
        ("directories: {a: {pth: /data}}", "Did you mean 'path'"),
        ("directories: {a: {path: /data, where: x}}", "applies only to a table"),
        ("directories: {a: {path: /data, name_pattern: x}}", "directories: a: name_pattern"),
        ("directories: {a: /data, b: /data/}", "a and b are one folder"),
        ("directories: {db.a: /data}\ntables: [db.a]", "names a table and a directory"),
        ("tables: {db.a: {max_columns: 5}}", "applies only to a directory"),
        ("directory: {a: /data}", "Did you mean 'directories'?"),
    ],
)
def test_mistake_in_the_yaml_is_named(tmp_path, text, message):
    (path := tmp_path / "compaction.yaml").write_text(text)

    with pytest.raises(InvalidPolicyError, match=re.escape(message)):
        definitions_from_file(path)


def test_yaml_in_the_manual_loads_without_its_folders(tmp_path):
    (path := tmp_path / "compaction.yaml").write_text(
        example("docs/guides/compact-a-folder.md", "yaml", "directories:")
    )

    defs = definitions_from_file(path)

    dg.Definitions.validate_loadable(defs)
    assert set(ASSETS) < set(defs.resolve_all_asset_keys())


@pytest.mark.slow
def test_job_runs_in_processes_of_its_own(shared_site, archive):
    config = shared_site.folder / "run.yaml"
    config.write_text("ops: {plan: {config: {table: archive}}, commit: {config: {table: archive}}}")
    command = "dagster job execute -m compaction_assets.definitions -j backfill__test__compaction"

    with shared_site.process(
        *command.split(), "-c", str(config), tables=None, directories={"archive": str(archive.path)}
    ) as process:
        assert process.wait(120) == 0

    assert (archive.names(), archive.ids()) == (MERGED, archive.written)
