"""Spellings of one place on GCS and Azure, and their secrets in errors."""

import pytest

from compaction_assets.errors import describe
from compaction_assets.iceberg.maintenance.path_matching import KeySet, folder_key

SPELLINGS = [
    "gs://lake",
    "gcs://lake",
    "abfs://lake",
    "abfs://account.dfs.core.windows.net/lake",
    "abfss://lake@account.dfs.core.windows.net",
    "wasb://lake@account.blob.core.windows.net",
    "wasbs://lake@account.blob.core.windows.net",
]


@pytest.mark.parametrize("root", SPELLINGS)
def test_a_place_is_known_under_every_spelling(root):
    """Another table's claim on a folder would otherwise not protect its files."""
    assert folder_key(f"{root}/t/a@b") == "/lake/t/a@b/"
    for name in ("t/data/a.parquet", "a.parquet"):
        live = KeySet([f"{root}/{name}"])
        assert all(f"{other}/{name}" in live for other in SPELLINGS)


@pytest.mark.parametrize(
    "text",
    [
        "https://host/lake/a?sv=2024&sig=hidden%3D&sp=r",
        "url=a%3Fsig%3Dhidden",
        "AccountName=a;AccountKey=hidden==",
        "{'Authorization': 'Bearer hidden-0123456789'}",
    ],
)
def test_their_secrets_are_left_out_of_errors(text):
    assert "hidden" not in describe(OSError(text))


def test_an_azure_location_is_not_taken_for_a_password():
    text = "https://host:443 has no abfss://lake@account.dfs.core.windows.net/t"
    assert describe(OSError(text)) == text
