from compaction_assets_tests.cli.conftest import cli, shop
from compaction_assets_tests.orchestration.conftest import site
from compaction_assets_tests.orchestration.site import COMPACTED

__all__ = ["cli", "shop", "site"]


def test_flags_sort_and_deduplicate_and_the_figures_are_shown(cli, shop):
    order = "--strategy", "sort", "--sort-by", "truncate(10, id) desc, city", "--sort-by", "id"

    planned = cli("plan", "db.orders", "--json", "--max-overlap-depth", 2, *order).json
    assert (planned["runs"], planned["peak_fan_in"]) == (2, 1)
    assert "2 sorted runs, at most 1 open at once" in cli("compact", "db.orders", *order).out
    lima = shop.table.scan("city = 'Lima'").to_arrow()["id"].to_pylist()
    assert lima == sorted(range(60), key=lambda id: -(id // 10))

    outcome = cli("compact", "db.orders", "--deduplicate-by", "city", "--latest-by", "id")
    assert "Dropped 127 duplicate rows" in outcome.out
    assert shop.ids() == [59, 109, 129]

    refused = cli("compact", "db.orders", "--strategy", "zorder", "--sort-by", "town")
    assert refused.code == 2
    assert "--sort-by cannot be 'town'" in refused.err


def test_dagster_run_sorts_and_deduplicates_and_its_checks_pass(site):
    site.create(days=(1,))
    policy = {
        "strategy": "sort",
        "sort_by": ["id desc"],
        "deduplicate_by": "day",
        "latest_by": "id",
    }
    config = {"ops": {"db__events__rewritten": {"config": {"policy": policy}}}}

    result = site.materialize(site.definitions(), "day=1", config=config)

    assert result.success
    assert [check.passed for check in result.get_asset_check_evaluations()] == [True, True]
    assert site.ids() == [9]
    shown = site.shown(COMPACTED)["day=1"]
    assert (shown["rows_deduplicated"], shown["sorted_runs"], shown["peak_fan_in"]) == (9, 1, 1)
    assert (
        site.catalog.load_table("db.events").current_snapshot().summary.operation.value
        == "overwrite"
    )
