"""The workers' FileIO. It imports nothing of the tests, which their environment lacks."""

import os
import time
from pathlib import Path

from pyiceberg.io.pyarrow import PyArrowFileIO

_outputs: list[str] = []


class GatedFileIO(PyArrowFileIO):
    """Waits while a gate is shut: before a step's second output, and before a commit."""

    def new_output(self, location):
        if location.endswith(".parquet"):
            _outputs.append(location)
            if len(_outputs) == 2:
                _wait_at("rewrite")
            with _own("outputs.log").open("a") as log:
                print(location, file=log)
        elif "/snap-" in location:
            _wait_at("commit")
        return super().new_output(location)


def _own(name: str) -> Path:
    # In the machine's own folder, so that the test can tell the workers apart.
    return Path(os.environ["DAGSTER_HOME"], name)


def _wait_at(name: str) -> None:
    gate = _own(f"{name}.gate")
    if gate.exists():
        with gate.open("r+") as waiting:
            waiting.write(str(os.getpid()))
    while gate.exists():
        time.sleep(0.05)
