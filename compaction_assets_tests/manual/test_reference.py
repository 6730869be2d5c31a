"""What the manual names exists: options, commands, exports, messages, files and links."""

import ast
import re

import pytest

import compaction_assets
from compaction_assets.cli.commands import program
from compaction_assets.cli.failures import Exit
from compaction_assets.policy import ONLY_FOR
from compaction_assets_tests.manual.option_tables import PLACES, table_of
from compaction_assets_tests.manual.pages import IS_UPDATING, PAGES, ROOT

PACKAGE = ROOT / "compaction_assets"


def read(page: str) -> str:
    return (ROOT / page).read_text()


def links_in(page: str) -> list[tuple[str, str]]:
    return re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page))


def texts_in(node: ast.AST) -> list[str]:
    """Its strings but for docstrings, with `…` wherever an f-string has a value."""
    if isinstance(node, ast.Constant):
        return [node.value] if isinstance(node.value, str) else []
    if isinstance(node, ast.JoinedStr):
        return ["".join(v.value if isinstance(v, ast.Constant) else "…" for v in node.values)]
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return []
    return [text for child in ast.iter_child_nodes(node) for text in texts_in(child)]


@pytest.mark.parametrize("model", PLACES)
def test_option_table_has_the_models_names_defaults_and_descriptions(model):
    page, heading = PLACES[model]
    first_table = re.compile(rf"(^## {heading}\n[^|]*)((?:\|.*\n)+)", re.M)
    table = f"{table_of(model)}\n"
    if IS_UPDATING:
        (ROOT / page).write_text(first_table.sub(lambda found: found[1] + table, read(page)))

    assert first_table.search(read(page))[2] == table


def test_options_of_one_kind_of_target_are_listed_as_such():
    for kind, names in ONLY_FOR.items():
        listed = ", ".join(f"`{name}`" for name in names)
        assert f"| {listed} | a {kind} |" in read("docs/reference/options.md")


def test_every_command_and_exit_code_is_listed():
    page = read("docs/reference/commands.md")

    for name in program.commands:
        assert re.search(rf"^\| `{name}[ `]", page, re.M), name
    for code in Exit:
        assert (f"| {code.value} | `{code.name.lower()}` |" if code else "| 0 | |") in page


def test_every_export_is_listed():
    listed = re.findall(r"`(\w+)[(`]", read("docs/reference/python.md"))

    assert set(compaction_assets.__all__) <= set(listed)


def test_every_message_under_troubleshooting_is_in_the_source():
    trees = (ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py"))
    source = "\n".join(text for tree in trees for text in texts_in(tree))
    cells = re.findall(r"^\| (?!Message )(.*?) \|", read("docs/troubleshooting.md"), re.M)

    assert cells
    assert [cell for cell in cells if cell.strip("`") not in source] == []


def test_files_that_the_architecture_names_exist():
    paths = re.findall(r"`([\w./]+(?:/|\.py|\.toml))`", read("docs/architecture.md"))

    assert paths
    assert [path for path in paths if not (PACKAGE / path).exists()] == []


def test_index_leads_to_every_page():
    linked = {f"docs/{path}" for path, _ in links_in("docs/README.md")}

    assert {page for page in PAGES if page.startswith("docs/")} - linked == {"docs/README.md"}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in links_in(page):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings}
