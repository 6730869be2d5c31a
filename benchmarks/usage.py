"""Run a command in a fresh process under the stopwatch."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from compaction_assets_tests.kit import ROOT

Command = Sequence[str | Path]


def under_stopwatch(command: Command, usage_file: Path) -> Command:
    return [sys.executable, "-m", "benchmarks.stopwatch", usage_file, *command]


def output_and_usage(command: Command) -> tuple[bytes, dict[str, float]]:
    with TemporaryDirectory() as scratch:
        usage = Path(scratch, "usage.json")
        printed = subprocess.check_output(under_stopwatch(command, usage), cwd=ROOT)
        return printed, json.loads(usage.read_text())
