"""Deletes are converted from the Materialize button, and by the sensors."""

import time
from unittest import mock

import pytest

from compaction_assets import compact
from compaction_assets_tests.kit import reference_reader as reader
from compaction_assets_tests.kit.avro_files import DATA, POSITION_DELETES
from compaction_assets_tests.kit.rival import Rival
from compaction_assets_tests.orchestration.site import COMPACTED, TABLE


def upserted(site, small_files) -> Rival:
    site.create(days=())
    rival = Rival(site.catalog, TABLE, summaries=True)
    rival.append([{1: id, 2: 1} for id in range(100, 5100)])
    [large] = rival.live()
    for id in range(100, 120):
        rival.delete_by_equality({1: id}, [{1: id, 2: 1}] * small_files, beside=large)
    return rival


def contents(rival) -> list[int]:
    return sorted(file.content for file in rival.live())


@pytest.mark.parametrize("small_files", [False, True])
def test_materializing(site, small_files):
    rival = upserted(site, small_files)
    ids = reader.ids(rival.head)

    result = site.materialize(site.definitions(), "day=1")

    assert result.success
    assert all(check.passed for check in result.get_asset_check_evaluations())
    assert contents(rival) == [DATA] * (1 + small_files) + [POSITION_DELETES]
    assert reader.ids(rival.head) == ids
    shown = site.shown(COMPACTED)["day=1"]
    assert (shown["delete_files_before"], shown["delete_files_after"]) == (20, 1)
    assert site.records() == []


@pytest.mark.parametrize("small_files", [False, True])
def test_sensors_convert_and_then_rest(site, small_files):
    rival, defs = upserted(site, small_files), site.definitions()
    ids = reader.ids(rival.head)
    site.tick(defs, "partition")

    assert site.follow(defs, "rewrite").success
    assert site.follow(defs, "commit").success

    assert contents(rival) == [DATA] * (1 + small_files) + [POSITION_DELETES]
    assert reader.ids(rival.head) == ids
    assert not site.tick(defs, "rewrite").run_requests


def test_a_purge_comes_due_while_the_table_is_unchanged(site):
    rival = upserted(site, False)
    defs = site.definitions(policy={"purge_deletes_older_than": "1d"})
    compact(rival.table)
    assert not site.tick(defs, "rewrite").run_requests

    with mock.patch("time.time", return_value=time.time() + 2 * 86_400):
        assert site.tick(defs, "rewrite").run_requests
