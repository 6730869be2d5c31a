"""Every example in the manual is run here, or is named with the test that runs it."""

import re
import shlex

import dagster as dg
import pytest
import yaml

from compaction_assets import compaction_definitions
from compaction_assets.cli.commands import run
from compaction_assets.orchestration.factory import definitions_from_file
from compaction_assets_tests.manual.conftest import FILES
from compaction_assets_tests.manual.pages import PAGES, ROOT, Example, example, examples_in
from compaction_assets_tests.orchestration.project import Project, tables_of

EXAMPLES = [each for page in PAGES for each in examples_in(page)]

# By page and by some of their text. Most need servers.
RUN_ELSEWHERE = {
    ("docs/component.md", "create-dagster"): "servers/test_new_user.py",
    ("docs/component.md", "PYICEBERG_CATALOG__PROD__URI"): "servers/test_new_user.py",
    ("docs/dagster.md", "dagster dev -m"): "servers/test_manual.py",
    ("docs/demo.md", "--catalog demo"): "cli/test_demo.py",
    ("docs/directories.md", "directories:"): "orchestration/test_directories.py",
    ("docs/directories.md", "read_parquet"): "directory/test_naming.py",
    ("docs/directories.md", "Directory("): "servers/test_manual.py",
    ("docs/page-copying.md", "parquet.compiled"): "parquet/compiled/test_compile_cache.py",
    ("docs/servers.md", ".pyiceberg.yaml"): "storage/test_catalog_calls.py",
    ("docs/usage.md", "type: rest"): "servers/test_manual.py",
    ("docs/workers.md", ""): "servers/celery_cluster.py",
}


def is_elsewhere(each: Example) -> bool:
    return any(each.page == page and text in each.text for page, text in RUN_ELSEWHERE)


def here(language: str) -> list[Example]:
    return [each for each in EXAMPLES if each.language == language and not is_elsewhere(each)]


COMMANDS = [
    shlex.split(line, comments=True) for each in here("sh") for line in each.text.splitlines()
]
COMPONENTS = [each.text for each in here("yaml") if each.text.startswith("type:")]


def test_no_example_is_left_out():
    assert {each.language for each in EXAMPLES if not is_elsewhere(each)} == {
        "sh",
        "python",
        "yaml",
    }
    others = [each.text.partition(":")[0] for each in here("yaml") if each.text not in COMPONENTS]
    assert others == ["catalog", "ops"]
    # The project's own checks and benchmarks are not examples that a test could run.
    for command in COMMANDS:
        assert command[0] in ("compaction-assets", "make") or ".venv/bin/" in " ".join(command)
    for (page, text), test in RUN_ELSEWHERE.items():
        assert any(text in each.text for each in examples_in(page))
        assert page.removeprefix("docs/") in (ROOT / "compaction_assets_tests" / test).read_text()


@pytest.mark.parametrize(
    "command", [c for c in COMMANDS if c[0] == "compaction-assets"], ids=" ".join
)
def test_command(shop, capsys, command):
    assert run([shop.localized(word) for word in command[1:]]) == 0

    assert re.search(r"shop|archive", capsys.readouterr().out)
    shop.assert_events_are_whole()
    if command[1] == "compact":
        assert shop.files(command[2]) == 1


@pytest.mark.parametrize(
    "page", sorted({each.page for each in here("python")} - {"docs/dagster.md"})
)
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
    file.write_text(example("docs/dagster.md", "yaml", "catalog:"))

    exec(example("docs/dagster.md", "python", "compaction_definitions"), scope)

    assert tables_of(scope["defs"]) == {"shop.events", "shop.users"}
    assert tables_of(definitions_from_file(file)) == tables_of(scope["defs"])


def test_run_config(shop):
    job = compaction_definitions(tables=["shop.events"]).resolve_job_def(
        "backfill__default__compaction"
    )
    assert shop.files() == FILES

    job.execute_in_process(yaml.safe_load(example("docs/dagster.md", "yaml", "ops:")))

    assert shop.files() == 1
    shop.assert_events_are_whole()


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings}
