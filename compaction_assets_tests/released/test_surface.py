"""A program written against the first release keeps working. Names may be added, never lost."""

import tomllib
from pathlib import Path

import pytest
import yaml

from compaction_assets_tests.released import surface
from compaction_assets_tests.released.pins import lost

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("observe", surface.SECTIONS)
def test_nothing_that_the_release_offered_is_lost(observe, tmp_path):
    missing = lost(observe.__name__, observe(tmp_path))

    assert not missing, yaml.dump(missing)


def test_command_extras_and_code_location_keep_their_names():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (location,) = yaml.safe_load((ROOT / "workspace.yaml").read_text())["load_from"]

    assert "compaction-assets" in project["scripts"]
    assert {"celery", "s3"} <= project["optional-dependencies"].keys()
    assert (
        "compaction_assets" in project["entry-points"]["dagster_dg_cli.registry_modules"].values()
    )
    # Dagster keeps the state of sensors and schedules under it.
    assert location["python_module"]["location_name"] == "compaction"
