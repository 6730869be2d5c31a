import re
from itertools import product

import pytest
from msgspec import Raw

from compaction_assets import InvalidPolicyError, Policy
from compaction_assets.model import FileGroup
from compaction_assets.planning.memory import limits_of_step, most_steps, share_budget
from compaction_assets.policy.resolution import LayeredPolicy

MIB = 2**20


def groups_of(count, group_mib=4_000, location="a.parquet"):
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
    return [group] * count


def policy_of(budget_mib, cores=8, **options):
    policy = Policy(memory_budget=budget_mib and budget_mib * MIB, **options)
    return LayeredPolicy.of(policy).resolved(
        {"memory_budget": 2048 * MIB, "max_concurrent_groups": cores}
    )


def share(
    budget_mib, *, cores=8, groups=8, group_mib=4_000, columns=10, location="a.parquet", **options
):
    policy, groups = policy_of(budget_mib, cores, **options), groups_of(groups, group_mib, location)
    return share_budget(policy, cores, groups, files=100, columns=columns)


def limits(budget_mib, steps=None, columns=10, **options):
    """Of a file group in one process, or in one of as many of `steps` as the budget allows."""
    if not steps:
        return share(budget_mib, columns=columns, **options).limits
    policy = policy_of(budget_mib, **options)
    workers = min(steps, policy.max_concurrent_groups)
    steps = min(workers, most_steps(policy, 100, columns))
    return limits_of_step(policy, 8, groups_of(8), 100, columns, steps, workers=workers)


def figures_in(refusal):
    return [int(number) for number in re.findall(r"(?:least|or to) (\d+)MiB", str(refusal.value))]


def test_shares_never_add_up_to_more_than_the_budget():
    for budget, cores in product([512, 1024, 2048, 65_536], [1, 2, 64]):
        memory = share(budget, cores=cores)
        each, at_once = memory.limits, memory.groups_at_once

        assert 1 <= at_once <= cores
        assert at_once * each.threads <= cores
        assert at_once * each.work_bytes + 160 * MIB <= budget * MIB
        assert memory.expected_peak_bytes <= memory.budget_bytes == budget * MIB


def test_shares_of_steps_never_add_up_to_more_than_the_budget():
    for budget, cores, workers in product([512, 1024, 2048, 65_536], [1, 2, 64], [1, 8]):
        policy = policy_of(budget, cores)
        steps = min(workers, cores, most_steps(policy, 100, 10))
        each = limits_of_step(policy, cores // steps, groups_of(8), 100, 10, steps)

        assert steps * each.threads <= cores
        assert steps * (each.work_bytes + 280 * MIB) <= budget * MIB


def test_more_budget_runs_more_groups_at_once():
    assert [share(budget).groups_at_once for budget in (320, 512, 2048, 8192)] == [1, 2, 5, 8]


def test_unset_budget_is_the_machines():
    assert share(None) == share(2048)


def test_max_concurrent_groups_gives_way_to_the_budget():
    assert share(8192, cores=2, max_concurrent_groups=6).groups_at_once == 6
    assert share(320, max_concurrent_groups=6).groups_at_once == 1
    assert share(8192, max_concurrent_groups=0).groups_at_once == 1


def test_each_step_pays_for_a_process_of_its_own():
    assert most_steps(policy_of(1024, max_concurrent_groups=8), 100, 10) == 2
    assert share(1024, max_concurrent_groups=8).groups_at_once > 4


def test_small_groups_are_not_expected_to_fill_the_budget():
    assert share(2048, groups=1, group_mib=1).expected_peak_bytes < 320 * MIB


@pytest.mark.parametrize(("columns", "steps"), [(10, None), (34_000, None), (10, 4)])
def test_refusal_names_the_very_least_budget(columns, steps):
    with pytest.raises(InvalidPolicyError) as refusal:
        limits(100, columns=columns, steps=steps)
    [least] = figures_in(refusal)

    assert limits(least, columns=columns, steps=steps).work_bytes >= 96 * MIB
    if steps:
        assert most_steps(policy_of(least), 100, columns) == 1
    else:
        assert share(least, columns=columns).groups_at_once == 1
    with pytest.raises(InvalidPolicyError):
        limits(least - 1, columns=columns, steps=steps)


@pytest.mark.parametrize("steps", [None, 4])
def test_budget_named_for_a_large_value_is_not_shared_away_among_more_groups(steps):
    with pytest.raises(InvalidPolicyError, match=r"a\.parquet") as refusal:
        limits(400, steps).demand(300 * MIB, "a.parquet")
    least, alone = figures_in(refusal)

    limits(least, steps).demand(300 * MIB, "a.parquet")
    limits(alone, steps, max_concurrent_groups=1).demand(300 * MIB, "a.parquet")


def test_more_groups_than_cores_wait_on_an_object_store():
    assert share(2048, cores=2, group_mib=10).groups_at_once == 2
    assert share(2048, cores=2, group_mib=10, location="s3://b/a.parquet").groups_at_once == 8


@pytest.mark.parametrize(("columns", "is_transcoded"), [(8_500, True), (34_000, False)])
def test_a_wide_table_is_transcoded_only_with_room_for_each_column(columns, is_transcoded):
    alone = share(1024, groups=1, columns=columns).limits

    assert bool(alone.transcoding_threads) == is_transcoded
