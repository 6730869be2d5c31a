"""A manifest that is listed twice gives its rows twice, so a merge must leave it alone."""

from compaction_assets import maintain
from compaction_assets_tests.iceberg.commits.race import Race


def test_retry_gives_up_its_merge_if_a_manifest_is_now_listed_twice(lake):
    race, expected = Race(lake), []

    def list_one_twice():
        rows = race.rival.manifests()
        race.rival.commit_list([*rows, rows[-1]])
        expected.extend(race.ids())

    race.overtake(list_one_twice)
    maintain(race.table, rewrite_manifests=True)

    assert len(expected) > len(set(expected))
    assert race.ids() == expected
