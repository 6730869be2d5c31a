"""Local storage that can be watched, held up or broken. A catalog names one in `py-io-impl`."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from pyiceberg.io.pyarrow import PyArrowFileIO

from compaction_assets_tests.orchestration.site import wait_until

reads: list[str] = []
interruptions: list[Callable[[], object]] = []


def use(kind: type, **settings: object) -> dict[str, str]:
    properties = {f"test.{name}": str(value) for name, value in settings.items()}
    return {"py-io-impl": f"{__name__}.{kind.__name__}", **properties}


class Counting(PyArrowFileIO):
    def new_input(self, location):
        reads.append(location)
        return super().new_input(location)


class Gated(PyArrowFileIO):
    """Holds each output whose path has `test.hold` in it until `test.crowd` processes wait."""

    def new_output(self, location):
        if location.endswith(".parquet") and self.properties["test.hold"] in location:
            gate = Path(self.properties["test.gate"])
            gate.mkdir(exist_ok=True)
            (gate / str(os.getpid())).touch()
            wait_until(lambda: len(list(gate.iterdir())) >= int(self.properties["test.crowd"]), 120)
        return super().new_output(location)


class Overtaken(PyArrowFileIO):
    """Lets one of `interruptions` happen just before a manifest list is written."""

    def new_output(self, location):
        if "/snap-" in location and interruptions:
            interruptions.pop()()
        return super().new_output(location)


class FailingBesideASlowStep(Gated):
    """Once two steps are writing, day 1 fails. The other step is slow until that is known."""

    def new_output(self, location):
        output = super().new_output(location)
        if location.endswith(".parquet"):
            if "day=1" in location:
                raise OSError("No space left on device")
            table = Path(location.partition("/data/")[0])
            wait_until(lambda: not any(table.glob("_compaction/*.started.json")), 60)
            # Steps look for a cancellation once a second.
            time.sleep(1.1)
        return output


class Indiscreet(PyArrowFileIO):
    """Refuses outputs, and quotes its credentials as it does so."""

    def new_output(self, location):
        if location.endswith(".parquet"):
            raise PermissionError(f"bad key {self.properties['s3.secret-access-key']}")
        return super().new_output(location)
