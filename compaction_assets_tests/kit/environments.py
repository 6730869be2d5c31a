"""Give each peer or tool an environment, so that none is a dependency of the package."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from compaction_assets_tests.kit import CACHE, SetupError

PYTHON_SETTING = "BENCH_PYTHON"


@dataclass(frozen=True, slots=True, kw_only=True)
class Environment:
    name: str
    requirements: tuple[str, ...]
    min_python: tuple[int, int] = (3, 11)

    def install(self) -> Path:
        """Return the environment's interpreter, creating the environment if need be."""
        folder = CACHE / "peers" / self.name
        python, stamp = folder / "bin" / "python", folder / "installed"
        if not (python.exists() and stamp.exists() and stamp.read_text() == repr(self)):
            run_installer(self.name, _find_python(self.min_python), "-m", "venv", "--clear", folder)
            run_installer(self.name, python, "-m", "pip", "install", "--quiet", *self.requirements)
            stamp.write_text(repr(self))
        return python


def run_installer(name: str, *command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SetupError(f"Could not install {name}:\n{done.stdout}{done.stderr}")


def _find_python(minimum: tuple[int, int]) -> str:
    # Each is asked, since a pyenv shim is on PATH even when it cannot run.
    probe = f"import sys; sys.exit(sys.version_info < {minimum})"
    for name in _candidates(minimum):
        python = shutil.which(name)
        if python and not subprocess.run([python, "-c", probe], capture_output=True).returncode:
            return python
    raise SetupError(
        f"Python {minimum[0]}.{minimum[1]} or later was not found. "
        f"Put it on PATH, or name it in {PYTHON_SETTING}."
    )


def _candidates(minimum: tuple[int, int]) -> Iterator[str]:
    yield sys.executable
    if PYTHON_SETTING in os.environ:
        yield os.environ[PYTHON_SETTING]
    major, oldest = minimum
    for minor in range(oldest, oldest + 4):
        yield f"python{major}.{minor}"
        yield from _lines("uv", "python", "find", f"{major}.{minor}")
        yield from _lines("pyenv", "whence", "--path", f"python{major}.{minor}")


def _lines(*command: str) -> list[str]:
    if shutil.which(command[0]) is None:
        return []
    return subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
