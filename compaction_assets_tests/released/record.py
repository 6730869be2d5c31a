"""Write `pins.yaml` and the fixtures that are missing, by running a release. From the root:

    mkdir /tmp/release && git archive 1ab52af compaction_assets | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release:. python -P -m compaction_assets_tests.released.record

With that PYTHONPATH, `python -P -m pytest --noconftest --import-mode=importlib` on this folder
tests the release itself. It fails only where pyiceberg's reprs are changed.
"""

import os
import shutil
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER

import compaction_assets
from compaction_assets import Policy, compact, prepare
from compaction_assets_tests.directory.swap_steps import killed_at, on
from compaction_assets_tests.kit.faults import FaultyCatalog
from compaction_assets_tests.kit.lake import EVENTS, Lake
from compaction_assets_tests.kit.rival import Rival
from compaction_assets_tests.released import stored, surface, written
from compaction_assets_tests.released.pins import PINS
from compaction_assets_tests.released.stored import FOLDERS, JOURNAL, TABLES, WRITTEN_AT

FILES = [[(3, "Oslo"), (0, "Rome")], [(2, "Oslo"), (1, "Rome")]]


class _Dumper(yaml.SafeDumper):
    """Breaks lines between facts, and never inside one."""

    def write_plain(self, text, split=True):
        super().write_plain(text, split=False)


def write_table(name, root) -> None:
    def keep(*_):
        (root / "table.json").write_text(rival.table.metadata.model_dump_json())
        shutil.copytree(root, TABLES / name)

    shape = EVENTS, UNPARTITIONED_PARTITION_SPEC, UNSORTED_SORT_ORDER
    with stored.lake_at(root, new_table_metadata(*shape, "file:///lake")) as table:
        rival, two = Rival(table.catalog, table.name()), partial(Policy, min_input_files=2)
        files = [*FILES, *FILES, FILES[0]] if name == "settled" else FILES
        rival.append(*([{1: id, 2: city} for id, city in rows] for rows in files))
        match name:
            case "deletes":
                rival.delete_by_position(lambda row: row[1] == 3)
                rival.delete_by_equality({1: 2})
                prepare(table, two())
            case "sorted":
                prepare(table, two(strategy="sort", sort_by="id desc"))
            case "deduplicated":
                prepare(table, two(deduplicate_by="city", latest_by="id"))
            case "landed":
                FaultyCatalog.on(table, after=keep)
                compact(table, two())
                return
            case "settled":
                compact(table, two(max_group_size=2000))
        keep()


def write_folder(name, root) -> None:
    for letter, rows in zip("ab", FILES, strict=True):
        path = root / f"{letter}.parquet"
        pq.write_table(pa.table({"id": [id for id, _ in rows]}), path)
        os.utime(path, (WRITTEN_AT, WRITTEN_AT))
    run = partial(compact, root)
    match name:
        case "staged":
            prepare(root)
        case "prepared" | "undone":
            assert killed_at(1, run, on("promote", JOURNAL))
            assert name == "prepared" or killed_at(0, run, on("delete", ".parquet.tmp"))
        case "committed":
            assert killed_at(0, run, on("promote", ".parquet"))
        case "half_deleted":
            assert killed_at(1, run, on("delete", ".parquet"))
        case "settled":
            compact(root, Policy(strategy="sort", sort_by="id"))
    stored.pack_folder(root, name)


def main(scratch: Path) -> None:
    def fresh():
        return Path(tempfile.mkdtemp(dir=scratch))

    with (
        mock.patch("time.time", return_value=float(WRITTEN_AT)),
        mock.patch("socket.gethostname", return_value="worker"),
    ):
        for name in ("deletes", "sorted", "deduplicated", "landed", "settled"):
            if not (TABLES / name).exists():
                write_table(name, fresh())
        for name in ("staged", "prepared", "undone", "committed", "half_deleted", "settled"):
            if not (FOLDERS / name).exists():
                (root := fresh() / "logs").mkdir()
                write_folder(name, root)

    pins = {}
    for observe in [*surface.SECTIONS, written.stored_keys]:
        pins[observe.__name__] = {
            # A fact with a type says all that the bare one does.
            subject: sorted(f for f in found if not any(g.startswith(f"{f}=") for g in found))
            for subject, found in sorted(observe(fresh()).items())
            if found
        }
    for kind, policies in written.POLICIES.items():
        for name, options in policies.items():
            with closing((lake := Lake(fresh())).catalog):
                compact(subject := written.small_files(kind, lake), Policy(**options))
                fingerprint = written.fingerprint_of(kind, lake, subject)
            pins.setdefault("fingerprints", {})[f"{kind}, {name}"] = [fingerprint]
    text = yaml.dump(pins, Dumper=_Dumper, default_flow_style=None, allow_unicode=True, width=72)
    PINS.write_text(f"# Written by record.py, from the first release.\n{text}", encoding="utf-8")


if __name__ == "__main__":
    is_own = Path(compaction_assets.__file__).parents[1] == Path(__file__).parents[2]
    assert not is_own, "This would record the code under test. See the docstring."
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
