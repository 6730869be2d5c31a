"""Deal with rows of a manifest list that decode, but cannot be what their writer meant."""

import struct
from collections.abc import Callable, Container
from typing import Any

from pyiceberg.io import FileIO

from compaction_assets.iceberg.manifests.manifest_list import Manifest, decoding, read_manifest_list


def read_checked_list(io: FileIO, location: str, specs: Container[int]) -> list[Manifest]:
    rows = read_manifest_list(io, location)
    with decoding(location):
        for row in rows:
            path, counts = row.manifest_path, row[7:13]
            if not path or "\0" in path:
                raise ValueError(f"it names a manifest {path!r}")
            if row.may_have_live_entries and row.partition_spec_id not in specs:
                raise ValueError(
                    f"it gives {path} the partition spec {row.partition_spec_id}, "
                    "which the table does not have"
                )
            if row.content not in (0, 1) or any(count and count < 0 for count in counts):
                raise ValueError(f"its row for {path} is damaged")
    return rows


def allows(test: Callable[[Any], bool], summaries: Any) -> bool:
    """Apply a test of partition summaries. Damaged ones rule nothing out: the entries will tell."""
    try:
        return test(summaries)
    except (ValueError, LookupError, struct.error):
        return True
