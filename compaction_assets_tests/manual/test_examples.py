"""Every example in the manual is run here, or is named with the test that runs it."""

import json
import re
import shlex

import dagster as dg
import pytest
import yaml

from compaction_assets import compaction_definitions
from compaction_assets.cli.commands import run
from compaction_assets.orchestration.factory import definitions_from_file
from compaction_assets_tests.manual.conftest import FILES
from compaction_assets_tests.manual.pages import (
    PAGES,
    ROOT,
    TUTORIAL,
    Example,
    example,
    examples_in,
)
from compaction_assets_tests.orchestration.project import Project, tables_of

# The tutorial and every `console` block are run by test_transcripts.py.
EXAMPLES = [
    each
    for page in PAGES
    for each in examples_in(page)
    if page != TUTORIAL and each.language != "console"
]
IN_DAGSTER = "docs/guides/run-in-dagster.md"

# By page and by some of their text. Most need servers.
RUN_ELSEWHERE = {
    (IN_DAGSTER, "create-dagster"): "test_new_user.py",
    (IN_DAGSTER, "PYICEBERG_CATALOG__PROD__URI"): "test_new_user.py",
    (IN_DAGSTER, "dagster dev -m"): "test_manual.py",
    (IN_DAGSTER, "dg scaffold"): "test_new_user.py",
    ("docs/guides/monitor-a-lake.md", "compaction_alerts"): "test_health.py",
    ("docs/guides/compact-dagster-iceberg-tables.md", ""): "test_dagster_iceberg.py",
    ("docs/guides/try-the-demo.md", "--catalog demo"): "test_demo.py",
    ("docs/guides/compact-a-folder.md", "directories:"): "test_directories.py",
    ("docs/guides/compact-a-folder.md", "read_parquet"): "test_naming.py",
    ("docs/guides/connect-catalogs-and-s3.md", "Directory("): "test_manual.py",
    ("docs/guides/connect-catalogs-and-s3.md", "type: rest"): "test_manual.py",
    ("docs/guides/connect-catalogs-and-s3.md", ".pyiceberg.yaml"): "test_catalog_calls.py",
    ("docs/guides/run-from-cron-or-python.md", "parquet.compiled"): "test_compile_cache.py",
    ("docs/guides/run-a-whole-lake.md", "BashOperator"): "test_examples.py",
    ("docs/guides/run-on-several-machines.md", ""): "celery_cluster.py",
}


def is_elsewhere(each: Example) -> bool:
    return any(each.page == page and text in each.text for page, text in RUN_ELSEWHERE)


def here(language: str) -> list[Example]:
    return [each for each in EXAMPLES if each.language == language and not is_elsewhere(each)]


COMMANDS = [
    shlex.split(line, comments=True) for each in here("sh") for line in each.text.splitlines()
] + [shlex.split(line)[5:] for each in here("crontab") for line in each.text.splitlines()]
COMPONENTS = [each.text for each in here("yaml") if each.text.startswith("type:")]


def test_no_example_is_left_out():
    assert {each.language for each in EXAMPLES if not is_elsewhere(each)} == {
        "sh",
        "crontab",
        "python",
        "yaml",
    }
    others = [each.text.partition(":")[0] for each in here("yaml") if each.text not in COMPONENTS]
    assert sorted(others) == ["# lake.yaml\ntables", "catalog", "ops"]
    # The project's own checks and benchmarks are not examples that a test could run.
    for command in COMMANDS:
        if command[0] == "make":
            assert f"\n{command[1]}:" in (ROOT / "Makefile").read_text()
        elif ".venv/bin/" in " ".join(command):
            assert all((ROOT / word).exists() for word in command if "_tests/" in word)
        else:
            # .ci/check-install installs the package.
            assert command[0] == "compaction-assets" or command == ["pip", "install", "."]
    for (page, text), test in RUN_ELSEWHERE.items():
        assert any(text in each.text for each in examples_in(page))
        files = (ROOT / "compaction_assets_tests").rglob(test)
        assert any(page in file.read_text() for file in files)


@pytest.mark.parametrize(
    "command", [c for c in COMMANDS if c[0] == "compaction-assets"], ids=" ".join
)
def test_command(shop, capsys, command):
    assert run([shop.localized(word) for word in command[1:]]) == 0

    assert re.search(r"shop|archive", "".join(capsys.readouterr()))
    shop.assert_events_are_whole()
    if command[1] == "compact":
        assert shop.files(command[2]) == 1


@pytest.mark.parametrize("page", sorted({each.page for each in here("python")} - {IN_DAGSTER}))
def test_python(shop, page):
    scope = {}

    for each in here("python"):
        if each.page == page:
            exec(shop.localized(each.text), scope)

    assert re.search(r"shop|archive", scope["report"].table)
    shop.assert_events_are_whole()


@pytest.mark.parametrize("text", COMPONENTS, ids=range(len(COMPONENTS)))
def test_component(shop, tmp_path, text):
    defs = Project(tmp_path / "project").load_text(text)

    dg.Definitions.validate_loadable(defs)
    assert tables_of(defs) - {"archive"} == {"shop.events", "shop.users", "shop.audit"}


def test_definitions_from_python_and_from_a_file_agree(tmp_path):
    scope, file = {}, tmp_path / "compaction.yaml"
    file.write_text(example(IN_DAGSTER, "yaml", "catalog:"))

    exec(example(IN_DAGSTER, "python", "compaction_definitions"), scope)

    assert tables_of(scope["defs"]) == {"shop.events", "shop.users"}
    assert tables_of(definitions_from_file(file)) == tables_of(scope["defs"])


def test_the_command_of_the_airflow_task(shop, capsys):
    text = example("docs/guides/run-a-whole-lake.md", "python", "BashOperator")
    command = shop.localized(re.search(r'bash_command="(.*)"', text)[1])

    assert run(shlex.split(command)[1:]) == 0

    assert json.loads(capsys.readouterr().out.splitlines()[-1])["statuses"]["done"] == 2


def test_run_config(shop):
    job = compaction_definitions(tables=["shop.events"]).resolve_job_def(
        "backfill__default__compaction"
    )
    assert shop.files() == FILES

    job.execute_in_process(yaml.safe_load(example("docs/reference/dagster.md", "yaml", "ops:")))

    assert shop.files() == 1
    shop.assert_events_are_whole()
