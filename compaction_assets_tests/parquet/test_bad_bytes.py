"""COMPACTION_FUZZ_SECONDS and COMPACTION_FUZZ_SEED make the run longer, or a different one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


def fuzz(tmp_path, mode):
    seconds = os.environ.get("COMPACTION_FUZZ_SECONDS", "3")
    seed = os.environ.get("COMPACTION_FUZZ_SEED", "0")
    module = "compaction_assets_tests.parquet.fuzzing"

    run = subprocess.run(
        [sys.executable, "-m", module, tmp_path, seconds, seed, mode],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )

    last_line = run.stdout.strip().rpartition("\n")[2]
    assert run.returncode == 0, f"Seed {last_line}:\n{run.stderr}"
    return json.loads(last_line)


def test_damaged_footers_and_page_headers_give_a_clear_error_or_the_right_rows(tmp_path):
    outcomes = fuzz(tmp_path, "copied")

    assert outcomes["refused"] > 10
    assert outcomes["right, with copied pages"] > 10


@pytest.mark.usefixtures("filled_cache")
def test_transcoding_refuses_damaged_footers_and_page_headers_or_gets_the_rows_right(tmp_path):
    outcomes = fuzz(tmp_path, "transcoded")

    assert min(outcomes["refused"], outcomes["right"]) > 10


@pytest.mark.usefixtures("filled_cache")
def test_transcoding_refuses_damaged_page_bodies_or_reads_them_as_pyarrow_does(tmp_path):
    outcomes = fuzz(tmp_path, "bodies")

    assert min(outcomes["refused"], outcomes["as the ordinary reader reads it"]) > 10
