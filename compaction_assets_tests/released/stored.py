"""Move stored tables and folders between this package, where they name no machine, and a disk."""

import json
import os
import re
import shutil
import zlib
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from unittest import mock

import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.table.metadata import TableMetadataUtil

from compaction_assets_tests.kit import locations
from compaction_assets_tests.kit.catalogs import MemoryCatalog

TABLES = Path(__file__).with_name("tables")
FOLDERS = Path(__file__).with_name("folders")
WRITTEN_AT = 1_790_000_000
JOURNAL = ".compaction.journal"


class MovedFileIO(PyArrowFileIO):
    def __init__(self, root) -> None:
        super().__init__()
        self._root = root

    def parse_location(self, location, *args):
        return super().parse_location(location.replace("/lake", str(self._root), 1), *args)


@contextmanager
def lake_at(root, metadata=None):
    """The table whose location is file:///lake, with its files under `root`."""

    def path_of(location):
        return location.replace("file:///lake", str(root), 1)

    metadata = metadata or TableMetadataUtil.parse_raw((root / "table.json").read_text())
    with mock.patch.object(locations, "path_of", path_of):
        yield MemoryCatalog(metadata).load_table(io=MovedFileIO(root))


def pack_folder(root, name) -> None:
    copy = shutil.copytree(root, FOLDERS / name)
    _substitute(copy, {real: blank for blank, real in _particulars(root).items()})


def unpack_folder(name, root) -> Path:
    shutil.copytree(FOLDERS / name, root)
    for path in root.glob("*.parquet"):
        os.utime(path, (WRITTEN_AT, WRITTEN_AT))
    _substitute(root, _particulars(root))
    return root


def stamp_of(path) -> dict:
    return json.loads(pq.read_metadata(path).metadata[b"compaction-assets"])


def _particulars(root) -> dict[str, str]:
    """What a record or a journal says of a folder that no copy of it can share."""
    path = str(root.resolve())
    return {
        "<root>": path,
        "<root id>": blake2b(path.encode(), digest_size=16).hexdigest(),
        **{f'"<inode of {f.name}>-': f'"{f.stat().st_ino}-' for f in root.glob("*.parquet")},
    }


def _substitute(root, changes) -> None:
    for path in [*root.glob("_compaction/*.json"), *root.glob(JOURNAL)]:
        parts = re.fullmatch(r'(.*?"crc32":)\d+(,"content":)(.*)}', path.read_text())
        before, between, content = parts.groups()
        for old, new in changes.items():
            content = content.replace(old, new)
        path.write_text(f"{before}{zlib.crc32(content.encode())}{between}{content}}}")
