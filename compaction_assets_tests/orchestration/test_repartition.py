"""Dagster's partitions follow the table's into a new spec."""

import pytest

from compaction_assets_tests.orchestration.site import COMPACTED, TABLE


@pytest.fixture
def evolved(site):
    site.create(days=(1, 2), partitioned=False)
    with site.catalog.load_table(TABLE).update_spec() as spec:
        spec.add_identity("day")
    return site.definitions(policy={"repartition": True})


def registered(site, defs) -> list[str]:
    site.tick(defs, "partition")
    partitions = defs.resolve_asset_graph().get(COMPACTED).partitions_def
    return sorted(partitions.get_partition_keys(dynamic_partitions_store=site.instance))


def test_materializing_the_old_partition(site, evolved):
    assert registered(site, evolved) == ["unpartitioned"]

    result = site.materialize(evolved, "unpartitioned")

    assert result.success
    assert all(check.passed for check in result.get_asset_check_evaluations())
    assert (site.files_by_day(), site.ids()) == ({1: 1, 2: 1}, list(range(20)))
    after = {key: shown["files_after"] for key, shown in site.shown(COMPACTED).items()}
    assert after == {"unpartitioned": 0, "day=1": 1, "day=2": 1}
    assert registered(site, evolved) == ["day=1", "day=2"]


def test_sensors_pool_old_partitions_and_then_rest(site):
    site.create(days=(1, 2, 3))
    defs = site.definitions(policy={"repartition": True})
    assert len(registered(site, defs)) == 3
    with site.catalog.load_table(TABLE).update_spec() as spec:
        spec.remove_field("day")

    assert site.follow(defs, "rewrite").success
    assert site.follow(defs, "commit").success

    assert (len(site.live_files()), site.ids()) == (1, list(range(30)))
    assert registered(site, defs) == ["unpartitioned"]
    assert not site.tick(defs, "rewrite").run_requests
