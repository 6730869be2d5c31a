"""The output that the manual shows is what its commands print."""

import io
import os
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from compaction_assets import Policy, compact
from compaction_assets.cli.commands import run
from compaction_assets_tests.kit import avro_files
from compaction_assets_tests.manual.conftest import ERASED
from compaction_assets_tests.manual.pages import PAGES, ROOT, TUTORIAL, examples_in
from compaction_assets_tests.manual.transcripts import assert_shows, masked, steps_in, steps_of

END = "--- end of output ---"
ERASING = "docs/guides/erase-deleted-rows.md"

# What a guide says has happened before its first command.
BEFOREHAND = {
    "docs/guides/free-storage.md": lambda shop: compact(shop.catalog.load_table("shop.events")),
    "docs/guides/keep-going-past-a-bad-file.md": lambda shop: shop.add_clicks_with_a_cut_file(),
    "docs/guides/keep-upsert-tables-fast.md": lambda shop: shop.add_accounts_with_upserts(),
    "docs/guides/change-the-partitioning.md": lambda shop: shop.add_visits_with_a_new_spec(),
    "docs/guides/let-teams-set-their-options.md": lambda shop: shop.set_an_option(),
    ERASING: lambda shop: shop.add_members_with_one_deleted(),
}


@pytest.mark.slow
def test_tutorial_works_in_a_shell_from_an_empty_folder(tmp_path):
    script = ["set -e"]
    for each in examples_in(TUTORIAL):
        if each.language == "console":
            script += [f"{command}\necho '{END}'" for command, _ in steps_in(each.text)]
        elif each.text != "pip install .\n":
            name = re.match(r"# (\S+)\n", each.text)[1]
            script.append(f"cat >{name} <<'FILE'\n{each.text}FILE")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    shell = subprocess.run(
        ["bash", "-c", "\n".join(script)],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    assert shell.returncode == 0, shell.stdout
    assert_shows(TUTORIAL, shell.stdout.split(f"{END}\n")[:-1])
    assert [file.name for file in tmp_path.iterdir()] == ["tutorial"]


@pytest.mark.parametrize("page", [page for page in PAGES if page != TUTORIAL and steps_of(page)])
def test_page_shows_what_its_commands_print(shop, page):
    if page in BEFOREHAND:
        BEFOREHAND[page](shop)
    outputs, code = [], None

    for command, _ in steps_of(page):
        if command == "echo $?":
            outputs.append(f"{code}\n")
            continue
        program, *arguments = shlex.split(shop.localized(command.removesuffix(" 2>/dev/null")))
        assert program == "compaction-assets"
        output = io.StringIO()
        errors = io.StringIO() if command.endswith(" 2>/dev/null") else output
        with redirect_stdout(output), redirect_stderr(errors):
            code = run(arguments)
        outputs.append(shop.as_in_the_manual(output.getvalue()))

    assert_shows(page, outputs)
    shop.assert_events_are_whole()


def stored_bytes(path: Path) -> bytes:
    """As they lie there, and all that they decompress to."""
    if path.suffix == ".parquet":
        decoded = pq.read_table(path).to_pylist()
    else:
        decoded = avro_files.read(str(path)) if path.suffix == ".avro" else []
    return path.read_bytes() + repr(decoded).encode()


@pytest.mark.parametrize("was_compacted", [False, True])
def test_erasing_leaves_the_value_in_no_stored_byte(shop, was_compacted):
    def holding() -> list[str]:
        files = (path for path in shop.archive.parent.rglob("*") if path.is_file())
        return sorted(path.suffix for path in files if ERASED.encode() in stored_bytes(path))

    BEFOREHAND[ERASING](shop)
    # The data file, its bounds in a manifest, and the key in the equality delete.
    assert holding() == [".avro", ".parquet", ".parquet"]
    if was_compacted:
        compact(shop.catalog.load_table("shop.members"), Policy(rewrite_all=True))

    for command, _ in steps_of(ERASING):
        assert run(shlex.split(command)[1:]) == 0

    assert holding() == []
    assert len(shop.catalog.load_table("shop.members").scan().to_arrow()) == 999


def test_masks_hide_what_varies_and_keep_the_counts():
    shown = masked("rewrote 18 files into 2, 18,000 rows, in 0.2 s. Peaked at 181.3 MiB")

    assert shown == masked("rewrote 18 files into 2, 18,000 rows, in 11.0 s. Peaked at 1.0 GiB")
    assert shown != masked("rewrote 18 files into 3, 18,000 rows, in 0.2 s. Peaked at 181.3 MiB")
