"""The package as a user gets it: a wheel, in an environment away from the checkout.

Dagster's companion packages need one exact release of it, which is often older than ours.
"""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from compaction_assets_tests.kit import CACHE, ROOT
from compaction_assets_tests.kit.environments import Environment, run_installer
from compaction_assets_tests.manual.pages import example

FOLDER = CACHE / "installed"


@cache
def uv() -> Path:
    return Environment(name="uv", requirements=("uv",)).install().with_name("uv")


@cache
def wheel() -> Path:
    run_installer("the wheel", uv(), "build", "--wheel", "--clear", "-o", FOLDER / "dist", ROOT)
    (built,) = (FOLDER / "dist").glob("*.whl")
    return built


@cache
def programs() -> Path:
    """The `bin` of an environment with what the guide to several machines installs."""
    _, _, ours, *others = shlex.split(
        example("docs/guides/run-on-several-machines.md", "sh", "pip install")
    )
    folder = FOLDER / "environment"
    run_installer("an environment", uv(), "venv", "--allow-existing", "-p", sys.executable, folder)
    options = "-p", folder, "--reinstall-package", "compaction-assets"
    wanted = f"{wheel()}{ours.removeprefix('.')}", *others
    run_installer("the package", uv(), "pip", "install", *options, *wanted)
    return folder / "bin"


def catalog_variables(catalog: str, properties: Mapping[str, str]) -> dict[str, str]:
    prefix = f"pyiceberg_catalog__{catalog}__"
    return {
        (prefix + name.replace(".", "__").replace("-", "_")).upper(): value
        for name, value in properties.items()
    }


class Shell:
    """Runs commands in one folder, and keeps what they print in its `*.log` files."""

    def __init__(self, folder: Path, programs: Path, variables: Mapping[str, str]) -> None:
        self.folder = folder
        ours = ("PYTHONPATH", "VIRTUAL_ENV", "DAGSTER_HOME", "PYTHONDONTWRITEBYTECODE")
        self.variables = {
            **{name: value for name, value in os.environ.items() if name not in ours},
            "PATH": os.pathsep.join([str(programs), os.environ["PATH"]]),
            **variables,
        }

    def run(self, command: str, *, succeeds: bool = True) -> str:
        done = subprocess.run(
            ["bash", "-ec", command],
            cwd=self.folder,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        with (self.folder / "commands.log").open("a") as log:
            log.write(done.stdout)
        assert (done.returncode == 0) == succeeds, f"{command}\n{done.stdout}"
        return done.stdout

    @contextmanager
    def start(self, command: str) -> Iterator[psutil.Popen]:
        with (self.folder / "server.log").open("a") as log:
            process = psutil.Popen(
                ["bash", "-c", f"exec {command}"],
                cwd=self.folder,
                env=self.variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            yield process
        finally:
            kill_with_children(process)


def kill_with_children(process: psutil.Popen) -> None:
    """As a power cut does: each is stopped first, so that none sees another die."""
    if process.poll() is not None:
        return
    family = [process]
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.suspend()
            family += member.children()
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()
