"""Whatever is wrong with the cache of compiled loops, the rows are rewritten without them."""

import json
import os
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets.parquet.compiled import library
from compaction_assets.planning import memory
from compaction_assets_tests.directory.readings import assert_compaction_is_invisible, with_pyarrow
from compaction_assets_tests.manual.pages import example

IN_A_NEW_PROCESS = """
import json, sys
from pathlib import Path
from compaction_assets import Policy, compact
from compaction_assets.planning import memory

folder, budget, is_worth_it = sys.argv[1:]
if is_worth_it:
    memory.WORTH_LOADING_BYTES = memory.WORTH_COMPILING_BYTES = 0
work = compact(Path(folder), Policy(rewrite_all=True, memory_budget=budget)).work
print(json.dumps([work.bytes_transcoded > 0, sorted({"llvmlite", "numba"} & sys.modules.keys())]))
"""


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "rows").mkdir()
    for start in (0, 10):
        pq.write_table(pa.table({"id": range(start, start + 10)}), folder / f"{start}.parquet")
    return folder


@pytest.fixture
def cached(filled_cache, tmp_path, monkeypatch):
    """A copy of the cache's file, which this process has not loaded."""
    (tmp_path / "cache").mkdir()
    monkeypatch.setenv(library.CACHE_VARIABLE, str(tmp_path / "cache"))
    shutil.copy(filled_cache, library.cache_file())
    return library.cache_file()


@pytest.fixture
def compilations(cached, filled_cache, monkeypatch):
    """The compiler's runs. It takes its result from the filled cache."""
    runs = []

    def run_compiler(_):
        runs.append(library.cache_file())
        library.write_cache(runs[-1], library.read_cache(filled_cache))

    monkeypatch.setattr(library, "_run_compiler", run_compiler)
    monkeypatch.setattr(memory, "WORTH_LOADING_BYTES", 0)
    monkeypatch.setattr(memory, "WORTH_COMPILING_BYTES", 0)
    return runs


def is_transcoded(folder, budget="2GiB"):
    report = assert_compaction_is_invisible(folder, [with_pyarrow], memory_budget=budget)
    return report.work.bytes_transcoded > 0


def give_away(path):
    if os.geteuid():
        pytest.skip("Only root can give a file away")
    os.chown(path, 12345, -1)


FLAWS = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut off": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "changed": lambda path: path.write_bytes(path.read_bytes().replace(b"intern", b"intarn")),
    "writable by its group": lambda path: path.chmod(0o664),
    "writable by all": lambda path: path.chmod(0o646),
    "another user's": give_away,
}


def test_a_filled_cache_is_used_as_it_is(folder, compilations):
    assert is_transcoded(folder)
    assert not compilations


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_flawed_file_is_replaced_by_a_job_that_is_worth_it(folder, cached, compilations, flaw):
    FLAWS[flaw](cached)

    assert is_transcoded(folder)
    assert compilations == [cached]


def test_a_flawed_file_is_not_run_by_a_job_too_small_to_compile(
    folder, cached, compilations, monkeypatch
):
    monkeypatch.setattr(memory, "WORTH_COMPILING_BYTES", 2**30)
    FLAWS["writable by all"](cached)

    assert not is_transcoded(folder)
    assert not compilations


def test_a_budget_without_room_for_the_compiler_does_not_start_it(folder, cached, compilations):
    cached.unlink()

    assert not is_transcoded(folder, "500MiB")
    assert not compilations


def test_a_folder_that_cannot_be_written_is_named_with_the_remedy(
    folder, cached, compilations, monkeypatch, caplog
):
    # Permissions would not stop root.
    monkeypatch.setenv(library.CACHE_VARIABLE, str(cached / "below a file"))

    assert not is_transcoded(folder)
    assert not compilations
    assert "below a file" in caplog.text
    assert f"Set {library.CACHE_VARIABLE}" in caplog.text


def test_a_compiler_that_fails_is_quoted_and_not_run_again(cached, monkeypatch, caplog):
    runs = []
    monkeypatch.setattr(library, "_run_compiler", lambda _: runs.append(1) or "out of luck")
    cached.unlink()

    assert [library.load(lambda _: None, may_compile=True) for _ in range(2)] == [None, None]
    assert len(runs) == caplog.text.count("out of luck") == 1


@pytest.mark.usefixtures("cached")
@pytest.mark.parametrize(
    ("budget", "is_worth_it", "expected"),
    [
        ("2GiB", "", [False, []]),
        ("320MiB", "yes", [False, []]),
        ("2GiB", "yes", [True, ["llvmlite"]]),
    ],
    ids=["small job", "tight budget", "large job"],
)
@pytest.mark.slow
def test_only_a_job_that_transcodes_imports_llvmlite_and_none_imports_numba(
    folder, budget, is_worth_it, expected
):
    command = [sys.executable, "-c", IN_A_NEW_PROCESS, folder, budget, is_worth_it]

    assert json.loads(subprocess.check_output(command)) == expected


def test_the_command_in_the_manual_names_the_filled_cache(filled_cache):
    command = example("docs/guides/run-from-cron-or-python.md", "sh", "parquet.compiled").split()

    run = subprocess.run([sys.executable, *command[1:]], capture_output=True, text=True, check=True)

    assert run.stdout == f"The compiled loops are in {filled_cache}\n"
