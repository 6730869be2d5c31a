import dagster as dg
import pytest

from compaction_assets.orchestration.triggers import sharing
from compaction_assets_tests.orchestration.project import Project
from compaction_assets_tests.orchestration.site import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    with dg.DagsterInstance.ephemeral(str(tmp_path)) as instance:
        made = Site(tmp_path, instance)
        yield made
        made.catalog.close()


@pytest.fixture
def large_tables(monkeypatch):
    """The tests' tables are tiny. With this they count as too large to share a run."""
    monkeypatch.setattr(sharing, "_SMALL_TABLE_SECONDS", 0)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def shared_site(site):
    """With an instance on disk, which other processes can use."""
    home = site.folder / "dagster"
    home.mkdir()
    settings = "telemetry: {enabled: false}\nrun_queue: {dequeue_interval_seconds: 1}\n"
    (home / "dagster.yaml").write_text(settings)
    with dg.DagsterInstance.from_config(str(home)) as site.instance:
        yield site
