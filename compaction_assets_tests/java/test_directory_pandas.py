"""pandas and GeoPandas read a compacted folder as they would its files, one after another."""

import json
import subprocess
from pathlib import Path

import pytest

from compaction_assets_tests.directory import readings
from compaction_assets_tests.kit.environments import Environment

pytestmark = pytest.mark.java

# Apart, since pyarrow behaves differently once pandas can be imported.
PANDAS = Environment(name="pandas", requirements=("pandas", "geopandas", "pyarrow"))


def run_pandas(command, root):
    script = Path(__file__).with_name("pandas_folders.py")
    done = subprocess.run([PANDAS.install(), script, command, root], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "options", [{}, {"strategy": "sort", "sort_by": "id desc"}], ids=["binpack", "sort"]
)
def test_dtypes_indexes_categories_and_geometries_survive(tmp_path, options):
    run_pandas("write", tmp_path)
    folders = list((tmp_path / "compacted").iterdir())
    assert folders

    for folder in folders:
        readings.compact_fully(folder, **options)

    assert run_pandas("check", tmp_path) == {}
