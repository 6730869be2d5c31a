"""A `dg` project on disk, loaded in this process."""

import sys
from pathlib import Path
from uuid import uuid4

import dagster as dg
import yaml


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder, package = folder, f"lakehouse_{uuid4().hex}"
        self.defs_file = folder / package / "defs" / "compaction" / "defs.yaml"
        self.defs_file.parent.mkdir(parents=True)
        (folder / package / "__init__.py").touch()
        (folder / package / "defs" / "__init__.py").touch()
        (folder / "pyproject.toml").write_text(
            f'[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "{package}"\n'
        )

    def load(self, **attributes) -> dg.Definitions:
        content = {"type": "compaction_assets.CompactionComponent", "attributes": attributes}
        return self.load_text(yaml.safe_dump(content, sort_keys=False))

    def load_text(self, text: str) -> dg.Definitions:
        self.defs_file.write_text(text)
        sys.path.insert(0, str(self.folder))
        try:
            return dg.load_from_defs_folder(path_within_project=self.folder)
        finally:
            sys.path.remove(str(self.folder))


def tables_of(defs: dg.Definitions) -> set[str]:
    keys = defs.resolve_all_asset_keys()
    return {".".join(key.path[:-1]) for key in keys if key.path[-1] == "compacted"}
