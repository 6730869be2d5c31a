"""What only a real process shows: imports, signals and the terminal."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from compaction_assets_tests.directory.archive import Archive

# Sends a signal to the process when the second group has written its output.
SIGNAL_MIDWAY = """
import os, signal, time
from compaction_assets.pipeline import rewriting

signal.signal(signal.SIGINT, signal.default_int_handler)
rewrite_group = rewriting.rewrite_group

def rewrite_then_signal(target, policy, rewrite_id, group, *rest, **options):
    rewritten = rewrite_group(target, policy, rewrite_id, group, *rest, **options)
    if group.index == 1:
        os.kill(os.getpid(), signal.{name})
        time.sleep(0.3)
    return rewritten

rewriting.rewrite_group = rewrite_then_signal
"""


def command(*arguments, prelude=""):
    script = f"{prelude}\nfrom compaction_assets.cli import main\nmain()"
    return [sys.executable, "-c", script, *arguments]


def forbid(*modules):
    return f"import sys; sys.modules.update(dict.fromkeys({modules!r}))"


def test_help_loads_no_heavy_library():
    prelude = forbid("dagster", "pyarrow", "pyiceberg", "rich")

    done = subprocess.run(command("compact", "--help", prelude=prelude), capture_output=True)

    assert (done.returncode, done.stderr) == (0, b"")
    assert b"--target-file-size" in done.stdout


def test_a_local_directory_loads_none_of_pyicebergs_tables(tmp_path):
    archive = Archive(tmp_path / "events")
    archive.add_many(3, "day=1")
    prelude = forbid("dagster", "pyiceberg.io.pyarrow", "pyiceberg.table")

    subprocess.run(command("compact-directory", archive.path, prelude=prelude), check=True)

    assert archive.names() == ["day=1/day_1.parquet"]


def test_compact_needs_no_dagster_and_draws_its_bar_beside_the_json(shop):
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        command("compact", "db.orders", "--json", prelude=forbid("dagster")),
        env=os.environ | shop.environment | {"TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=terminal,
    ) as process:
        os.close(terminal)
        drawn = b""
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                drawn += chunk
        os.close(screen)
        out, _ = process.communicate()

    assert process.returncode == 0, drawn
    assert b"Rewriting" in drawn
    assert json.loads(out)["files_after"] == len(shop.live_files()) == 4


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
@pytest.mark.slow
def test_interrupt_removes_what_was_written(shop, name):
    before = shop.state()

    done = subprocess.run(
        command("compact", "db.orders", "--json", prelude=SIGNAL_MIDWAY.format(name=name)),
        env=os.environ | shop.environment,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 130, done.stderr
    assert json.loads(done.stdout)["error"]["kind"] == "interrupted"
    assert "Traceback" not in done.stderr
    assert shop.state() == before
