import fcntl
import gc
import os

import pytest

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"

from compaction_assets.parquet.compiled import library
from compaction_assets.planning import memory
from compaction_assets_tests.kit.lake import Lake

# As the command line does: looking over all that is imported would take a sixth of the time.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture
def lake(tmp_path):
    made = Lake(tmp_path)
    yield made
    made.catalog.close()


@pytest.fixture(scope="session")
def filled_cache(tmp_path_factory):
    """The file of the compiled loops."""
    # In the folder that the workers share, so that only one of them compiles.
    with (tmp_path_factory.getbasetemp().parent / "compiling").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert library.load(lambda _: None, may_compile=True)
    return library.cache_file()


@pytest.fixture
def small_jobs_are_transcoded(filled_cache, monkeypatch):
    monkeypatch.setattr(memory, "WORTH_LOADING_BYTES", 0)
