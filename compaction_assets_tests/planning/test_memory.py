import re
from itertools import product

import pytest
from msgspec import Raw

from compaction_assets import InvalidPolicyError, Policy
from compaction_assets.model import FileGroup
from compaction_assets.planning.memory import share_budget
from compaction_assets.policy.resolution import LayeredPolicy

MIB = 2**20


def share(
    budget_mib,
    *,
    cores=8,
    groups=8,
    group_mib=4_000,
    steps=None,
    columns=10,
    location="a.parquet",
    **options,
):
    group = FileGroup(
        index=0,
        partition="",
        locations=(location,),
        size_bytes=group_mib * MIB,
        rows=10**7,
        target_file_bytes=512 * MIB,
        fingerprint="",
        payload=Raw(b"{}"),
    )
    policy = Policy(memory_budget=budget_mib and budget_mib * MIB, **options)
    policy = LayeredPolicy.of(policy).resolved(
        {"memory_budget": 2048 * MIB, "max_concurrent_groups": cores}
    )
    return share_budget(policy, cores, [group] * groups, files=100, columns=columns, steps=steps)


def figures_in(refusal):
    return [int(number) for number in re.findall(r"(?:least|or to) (\d+)MiB", str(refusal.value))]


def test_shares_never_add_up_to_more_than_the_budget():
    for budget, cores, steps in product([512, 1024, 2048, 65_536], [1, 2, 64], [None, 1, 8]):
        memory = share(budget, cores=cores, steps=steps)
        limits, at_once = memory.limits, memory.groups_at_once

        assert 1 <= at_once <= min(cores, steps or cores)
        assert at_once * limits.threads <= cores
        assert at_once * limits.work_bytes + (at_once if steps else 1) * 160 * MIB <= budget * MIB
        assert memory.expected_peak_bytes <= memory.budget_bytes == budget * MIB


def test_more_budget_runs_more_groups_at_once():
    assert [share(budget).groups_at_once for budget in (320, 512, 2048, 8192)] == [1, 2, 5, 8]


def test_unset_budget_is_the_machines():
    assert share(None) == share(2048)


def test_max_concurrent_groups_gives_way_to_the_budget():
    assert share(8192, cores=2, max_concurrent_groups=6).groups_at_once == 6
    assert share(320, max_concurrent_groups=6).groups_at_once == 1
    assert share(8192, max_concurrent_groups=0).groups_at_once == 1


def test_each_step_pays_for_a_process_of_its_own():
    assert share(1024, steps=8, max_concurrent_groups=8).groups_at_once == 2
    assert share(1024, max_concurrent_groups=8).groups_at_once > 4


def test_small_groups_are_not_expected_to_fill_the_budget():
    assert share(2048, groups=1, group_mib=1).expected_peak_bytes < 320 * MIB


@pytest.mark.parametrize(("columns", "steps"), [(10, None), (34_000, None), (10, 4)])
def test_refusal_names_the_very_least_budget(columns, steps):
    with pytest.raises(InvalidPolicyError) as refusal:
        share(100, columns=columns, steps=steps)
    [least] = figures_in(refusal)

    assert share(least, columns=columns, steps=steps).groups_at_once == 1
    with pytest.raises(InvalidPolicyError):
        share(least - 1, columns=columns, steps=steps)


@pytest.mark.parametrize("steps", [None, 4])
def test_budget_named_for_a_large_value_is_not_shared_away_among_more_groups(steps):
    with pytest.raises(InvalidPolicyError, match=r"a\.parquet") as refusal:
        share(400, steps=steps).limits.demand(300 * MIB, "a.parquet")
    least, alone = figures_in(refusal)

    share(least, steps=steps).limits.demand(300 * MIB, "a.parquet")
    share(alone, steps=steps, max_concurrent_groups=1).limits.demand(300 * MIB, "a.parquet")


def test_more_groups_than_cores_wait_on_an_object_store():
    assert share(2048, cores=2, group_mib=10).groups_at_once == 2
    assert share(2048, cores=2, group_mib=10, location="s3://b/a.parquet").groups_at_once == 8


@pytest.mark.parametrize(("columns", "is_transcoded"), [(8_500, True), (34_000, False)])
def test_a_wide_table_is_transcoded_only_with_room_for_each_column(columns, is_transcoded):
    limits = share(1024, groups=1, columns=columns).limits

    assert bool(limits.transcoding_threads) == is_transcoded
