"""Local storage that can be watched, held up or broken. A catalog names one in `py-io-impl`."""

import os
import time
from pathlib import Path

from pyiceberg.io.pyarrow import PyArrowFileIO

reads: list[str] = []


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
            deadline = time.monotonic() + 120
            while len(list(gate.iterdir())) < int(self.properties["test.crowd"]):
                if time.monotonic() > deadline:
                    raise TimeoutError("no other step came")
                time.sleep(0.05)
        return super().new_output(location)


class Indiscreet(PyArrowFileIO):
    """Refuses outputs, and quotes its credentials as it does so."""

    def new_output(self, location):
        if location.endswith(".parquet"):
            raise PermissionError(f"bad key {self.properties['s3.secret-access-key']}")
        return super().new_output(location)
