import os

import pytest

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"

from compaction_assets_tests.lake import Lake


@pytest.fixture
def lake(tmp_path):
    made = Lake(tmp_path)
    yield made
    made.catalog.close()
