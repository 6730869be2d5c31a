import os
import time
from pathlib import Path

import pytest
from pyiceberg.catalog import load_catalog

from compaction_assets import compact, maintain
from compaction_assets.demo import demo_lake, tables
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.locations import path_of


def stray(shop, name: str, days_old: float) -> Path:
    path = shop.folder / "imported" / name
    path.write_bytes(b"12345")
    os.utime(path, (time.time() - days_old * 86_400,) * 2)
    return path


def test_dry_run_names_the_files_that_the_real_run_then_frees(cli, shop):
    ids = shop.ids()
    cli("compact", "db.orders", "--rewrite-all")
    old, young = stray(shop, "old.parquet", 4), stray(shop, "young.parquet", 2)
    before = shop.state()
    sizes = {path: path.stat().st_size for path in before[1]}
    command = "maintain", "db.orders", "--expire-older-than", "0s", "--remove-orphans"

    shown, dry = cli(*command, "--dry-run"), cli(*command, "--dry-run", "--json").json
    assert shop.state() == before
    real = cli(*command, "--json").json

    gone = before[1] - shop.state()[1]
    assert gone >= {*shop.inputs, old}
    assert young.exists()
    assert f"db.orders: would free {len(gone)} files" in shown.out
    for report in (dry, real):
        named = report["expiry"]["files"] + report["orphans"]["files"]
        assert {Path(location.removeprefix("file://")) for location in named} == gone
        assert report["bytes_freed"] == sum(sizes[path] for path in gone)
        assert report["manifests"] is None
    assert shop.ids() == ids


def test_expiry_keeps_what_the_tables_retention_keeps(cli, shop):
    cli("compact", "db.orders")
    before = shop.state()

    outcome = cli("maintain", "db.orders", "--expire")

    assert (outcome.code, shop.state()) == (0, before)
    assert "freed 0 files" in outcome.out


def test_manifests_are_merged(cli, shop):
    shop.table.append(shop.table.scan(limit=1).to_arrow())
    ids = shop.ids()

    assert "Manifests: 2 into 1" in cli("maintain", "db.orders", "--rewrite-manifests").out
    assert shop.ids() == ids


def test_table_that_forbids_erasing_keeps_everything_and_says_so(cli, shop):
    cli("compact", "db.orders")
    shop.table.transaction().set_properties({"gc.enabled": "false"}).commit_transaction()
    stray(shop, "old.parquet", 4)
    before = shop.state()

    outcome = cli("maintain", "db.orders", "--expire-older-than", "0s", "--remove-orphans")

    assert (outcome.code, shop.state()) == (0, before)
    assert "gc.enabled=false" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["db.orders"], 2, "No maintenance was asked for"),
        (["db.orders", "--orphans-older-than", "1h"], 2, "--orphans-older-than cannot be under"),
        (["db.orders", "--expire-older-than", "7"], 2, "--expire-older-than cannot be"),
        (["db.orders", "--remove-orphans", "--max-orphan-share", "50"], 2, "--max-orphan-share"),
        (["db.orders", "--rewrite-manifests", "--branch", "nope"], 2, "nope"),
        (["db.missing", "--expire"], 1, "db.missing"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(cli, shop, arguments, code, message):
    before = shop.state()

    outcome = cli("maintain", *arguments)

    assert (outcome.code, shop.state()) == (code, before)
    assert message in outcome.err


@pytest.mark.slow
def test_demo_table_takes_within_a_tenth_of_its_live_size(tmp_path):
    tables.build(tmp_path)
    with load_catalog(demo_lake.CATALOG_NAME, **demo_lake.catalog_properties(tmp_path)) as catalog:

        def load():
            return catalog.load_table(demo_lake.EVENTS)

        def stored_and_live() -> tuple[int, int]:
            live = {load().metadata_location, *reader.needed_locations(load().current_snapshot())}
            stored = (path for path in Path(load().location()).rglob("*") if path.is_file())
            return sum(map(os.path.getsize, stored)), sum(
                os.path.getsize(path_of(location)) for location in live
            )

        rows = load().scan().count()
        compact(load())
        compacted = stored_and_live()
        maintain(load(), expire_older_than="0s", remove_orphans=True, rewrite_manifests=True)
        stored, live = stored_and_live()

        assert compacted[0] > 1.8 * compacted[1]
        assert stored <= 1.1 * live
        assert len(load().scan().to_arrow()) == rows
