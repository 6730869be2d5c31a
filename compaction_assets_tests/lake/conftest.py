import pytest
import yaml

from compaction_assets_tests.cli.conftest import cli  # noqa: F401


@pytest.fixture
def config(lake, tmp_path):
    """Writes the settings of `lake`, and gives the flag that names them."""

    def write(**settings) -> str:
        given = {"catalog": "lake", "catalog_properties": lake.properties, "tables": ["db.*"]}
        (path := tmp_path / "lake.yaml").write_text(yaml.safe_dump(given | settings))
        return f"--config={path}"

    return write


@pytest.fixture
def catalog_flag(lake, monkeypatch):
    for key, value in lake.properties.items():
        monkeypatch.setenv(f"PYICEBERG_CATALOG__LAKE__{key.upper()}", value)
    return "--catalog=lake"


def by_table(outcome) -> dict[str, dict]:
    return {each["table"]: each for each in outcome.json["tables"]}


def statuses(outcome) -> dict[str, str]:
    return {name: each["status"] for name, each in by_table(outcome).items()}


def set_properties(lake, table, **options) -> None:
    with lake.load(table).transaction() as change:
        change.set_properties({f"compaction.{name}": text for name, text in options.items()})


def with_history(lake, commits=4, **options):
    table = lake.create(**options)
    for _ in range(commits):
        lake.append_events(table)
    return table
