from datetime import timedelta

import pytest

from compaction_assets import InvalidPolicyError, Policy


@pytest.mark.parametrize(
    ("text", "size"), [("512MB", 512_000_000), ("1.5 GiB", 3 * 2**29), (" 64mib ", 2**26), ("9", 9)]
)
def test_sizes_take_units(text, size):
    assert Policy(target_file_size=text).target_file_size == size


def test_a_policy_survives_json():
    policy = Policy(quiet_period="3d", max_group_size="1GB", where="a = 'é'")

    assert policy.quiet_period == timedelta(days=3)
    assert Policy(**policy.model_dump(mode="json")) == policy


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_concurrent_groups": -1}, "max_concurrent_groups cannot be -1"),
        ({"max_commits": -1}, "max_commits cannot be -1"),
        ({"target_file_size": "1,5GB"}, "such as 512MB"),
        ({"target_file_size": True}, "give a number"),
        ({"quiet_period": 10}, "with its unit"),
        ({"target_size": 1}, "Did you mean 'target_file_size'"),
    ],
)
def test_a_bad_option_is_named_with_its_remedy(options, message):
    with pytest.raises(InvalidPolicyError, match=message):
        Policy(**options)
