"""Have Maven copy jars into the cache."""

import fcntl
import shutil
import subprocess
from pathlib import Path

from compaction_assets_tests.kit import CACHE, SetupError

JARS = CACHE / "jars"


def fetch(what: str, result: Path, *arguments: str | Path) -> None:
    """Run Maven unless `result` is there. If it is no jar, it is a stamp that is made here."""
    JARS.mkdir(parents=True, exist_ok=True)
    with (JARS / "maven.lock").open("w") as lock:
        # Suites that run side by side share these jars, and Maven's own repository.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if result.exists():
            return
        maven = shutil.which("mvn")
        if maven is None:
            raise SetupError(f"Put Maven's `mvn` on PATH to fetch {what} into {result.parent}.")
        command = [maven, "--quiet", "--batch-mode", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise SetupError(f"Maven could not fetch {what}:\n{done.stdout}{done.stderr}")
        if result.suffix != ".jar":
            result.touch()
