"""Build a runner that is a folder of Go."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path

from compaction_assets_tests.kit import CACHE, SetupError
from compaction_assets_tests.kit.environments import run_installer


@dataclass(frozen=True, slots=True, kw_only=True)
class GoProgram:
    name: str
    runner: str

    def install(self) -> Path:
        """Return the program, building it if its source has changed."""
        source = Path(__file__).with_name("runners") / self.runner
        folder = CACHE / "peers" / self.name
        text = b"".join(path.read_bytes() for path in sorted(source.iterdir()))
        program = folder / f"runner-{hashlib.sha256(text).hexdigest()[:12]}"
        if not program.exists():
            if not shutil.which("go"):
                raise SetupError(f"Put `go` on PATH to build {self.name}.")
            # Built in a copy, since Go fills in go.mod and go.sum as it goes.
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(source, folder)
            run_installer(self.name, "go", "build", "-C", folder, "-mod=mod", "-o", program)
        return program
