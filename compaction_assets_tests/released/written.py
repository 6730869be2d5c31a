"""What the package writes into users' storage: its fingerprints, and the keys of its formats."""

import json
import os
import re
from contextlib import closing
from datetime import datetime
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.schema import Schema
from pyiceberg.table.sorting import NullOrder, SortField, SortOrder
from pyiceberg.transforms import BucketTransform, IdentityTransform
from pyiceberg.types import LongType, NestedField, StringType, TimestampType

from compaction_assets import Policy, compact, prepare
from compaction_assets_tests.kit.faults import FaultyCatalog, FaultyFileIO
from compaction_assets_tests.kit.lake import Lake
from compaction_assets_tests.kit.rival import Rival
from compaction_assets_tests.released.pins import add_keys, facts
from compaction_assets_tests.released.stored import JOURNAL, stamp_of

SCHEMA = Schema(
    NestedField(1, "id", LongType()),
    NestedField(2, "city", StringType()),
    NestedField(3, "at", TimestampType()),
)
ORDER = SortOrder(
    SortField(2, IdentityTransform(), null_order=NullOrder.NULLS_LAST),
    SortField(1, BucketTransform(8)),
)
FILES = [[{"id": n % 3, "city": "Oslo", "at": datetime(2026, 1, 9 - n)}] for n in range(5)]

_LATEST = {"deduplicate_by": "id, city", "latest_by": "at"}
_EITHER = {
    "binpack": {},
    "target size": {"target_file_size": "64MB"},
    "group size": {"max_group_size": "1GB", "min_input_files": 3},
    "sort": {"strategy": "sort", "sort_by": "id"},
    "descending": {"strategy": "sort", "sort_by": "id DESC, city desc nulls first, at nulls last"},
    "zorder": {"strategy": "zorder", "sort_by": "id, at"},
    "deduplicate": _LATEST,
    "sort and deduplicate": {"strategy": "sort", "sort_by": "city", **_LATEST},
}
POLICIES = {
    "folder": _EITHER,
    "table": {
        **_EITHER,
        "table's order": {"strategy": "sort"},
        "table's z-order": {"strategy": "zorder"},
        "times": {"strategy": "sort", "sort_by": "year(at), month(at), day(at) desc, hours(at)"},
        "widths": {"strategy": "sort", "sort_by": "bucket(16, id), truncate(4, city) desc"},
    },
}


def small_files(kind, lake):
    if kind == "table":
        table = lake.catalog.create_table("db.events", SCHEMA, sort_order=ORDER)
        lake.append(table, FILES)
        return table
    folder = lake.warehouse / "logs"
    folder.mkdir(parents=True)
    for number, rows in enumerate(FILES):
        pq.write_table(pa.Table.from_pylist(rows), folder / f"{number}.parquet")
    return folder


def fingerprint_of(kind, lake, subject) -> str:
    if kind == "table":
        (location,) = lake.locations(subject)
        return location.removesuffix(".parquet").rpartition("-")[2]
    (path,) = subject.glob("*.parquet")
    return stamp_of(path)["mark"]


def stored_keys(folder):
    found, lake = facts(), Lake(folder)

    def read_staging(root, kind):
        for path in root.glob("_compaction/*.json"):
            name = re.sub(r"\d+", "N", re.sub(r"^[0-9a-f]{32}", "ID", path.name))
            found[f"{kind} staging"].add(name)
            # One that is still being written is read at a later look.
            if text := path.read_text():
                read(f"{kind} {name.split('.')[1]}", json.loads(text))

    def read(subject, document):
        add_keys(found, subject, document)
        # A higher one would lock out the release, wherever it still runs.
        found[subject].add(f"version {document['format_version']}")

    def link(*paths, real=os.link):
        read("journal", json.loads((logs / JOURNAL).read_text()))
        real(*paths)

    with closing(lake.catalog):
        table = lake.fragmented(["Oslo"])
        rival, root = Rival(lake.catalog, table.name()), lake.warehouse / "db/events"
        rival.delete_by_position(lambda row: row[1] == 1)
        rival.delete_by_equality({1: 4}, beside=rival.write([], SCHEMA, 0, ("Oslo",)))
        lake.append_events(table := lake.load(table), ["Oslo"])
        FaultyFileIO.on(
            table, lambda verb, at: at.endswith(".parquet") and read_staging(root, "table")
        )
        FaultyCatalog.on(table, before=lambda _: read_staging(root, "table"))
        compact(table)
        found["summary"] = set(table.current_snapshot().summary.additional_properties)

        staged = prepare(logs := small_files("folder", lake), Policy(name_pattern=r"\d(.)parquet"))
        read_staging(logs, "folder")
        with mock.patch("os.link", link):
            staged.commit()
        read("stamp", stamp_of(*logs.glob("*.parquet")))
    return found
