import pytest

from compaction_assets_tests.iceberg.maintenance.tables import Kept


@pytest.fixture
def make(tmp_path):
    """Makes tables in the test's folder, and closes their catalogs."""
    made = []

    def table(name="t", **options):
        made.append(Kept(tmp_path, name, **options))
        return made[-1]

    yield table
    for kept in made:
        kept.catalog.close()


@pytest.fixture
def table(make):
    return make()


@pytest.fixture(params=["server", "sql"])
def on_either_catalog(make, request):
    return make(sql=request.param == "sql")
