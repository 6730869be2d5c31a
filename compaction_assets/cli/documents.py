"""What `--json` prints: the fields of a plan or a report, and the totals they compute."""

import json
from dataclasses import fields, is_dataclass
from typing import Any

import click

from compaction_assets.cli.failures import Failure

# These mean something only to the engine, which must stay free to change them.
_OPAQUE = frozenset(
    {
        "payload",
        "fingerprint",
        "limits",
        "sizes",
        "size_changes",
        "base_snapshot_id",
        "pattern",
        "moved_from",
    }
)
# By name, since importing the classes would slow `--help` down.
_TOTALS: dict[str, tuple[str, ...]] = {
    "Plan": ("runs", "peak_fan_in"),
    "Requests": ("total",),
    "Diagnosis": ("can_compact",),
    "Priority": ("score",),
    "Report": (
        "files_before",
        "files_after",
        "bytes_before",
        "bytes_after",
        "delete_files_before",
        "delete_files_after",
        "work",
    ),
    "MaintenanceReport": ("files_freed", "bytes_freed"),
    "LakeRun": ("statuses", "totals"),
    "LakeHealth": ("statuses", "totals"),
    "TableHealth": ("is_healthy", "command"),
    "Work": ("bytes_transcoded",),
    "PartitionReport": ("files_after", "bytes_after", "delete_files_after"),
}


def print_json(value: object, **more: object) -> None:
    click.echo(json.dumps((_members(value) if value else {}) | more, default=_members))


def of_failure(failure: Failure) -> dict[str, Any]:
    return {"error": {"kind": failure.code.name.lower(), "message": failure.message}}


def _members(value: object) -> dict[str, Any]:
    if not is_dataclass(value):
        raise TypeError(f"{type(value).__name__} has no JSON form")
    names = [field.name for field in fields(value) if field.name not in _OPAQUE]
    return {name: getattr(value, name) for name in (*names, *_TOTALS.get(type(value).__name__, ()))}
