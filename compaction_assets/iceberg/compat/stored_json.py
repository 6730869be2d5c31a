"""Keep what pyiceberg's model drops or respells, when a catalog writes the metadata file itself."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import ConfigDict, PrivateAttr
from pyiceberg.serializers import Compressor
from pyiceberg.table import Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.typedef import IcebergBaseModel

_IDS = ("snapshot-id", "schema-id", "spec-id", "order-id", "metadata-file", "timestamp-ms")


def keeping_the_unknown(base: Table, new: TableMetadata) -> TableMetadata:
    """`new`, but all that it shares with `base` is written as the file of `base` has it."""
    location = base.metadata_location
    with base.io.new_input(location).open() as stream:
        stored = Compressor.get_compressor(location).stream_decompressor(stream).read()

    def dump(**options: Any) -> str:
        before = IcebergBaseModel.model_dump_json(base.metadata, **options)
        after = IcebergBaseModel.model_dump_json(new, **options)
        if before.encode() == stored:
            return after
        merged = _merged(_with_lists(json.loads(stored)), json.loads(before), json.loads(after))
        return json.dumps(merged, separators=(",", ":"), ensure_ascii=False)

    kept = _dumping_otherwise(type(new)).model_construct(new.model_fields_set, **dict(new))
    kept._dump = dump
    return kept  # type: ignore[no-any-return]


@cache
def _dumping_otherwise(kind: Any) -> Any:
    class Kept(kind):  # type: ignore[misc]
        model_config = ConfigDict(defer_build=True)
        _dump: Callable[..., str] = PrivateAttr()

        def model_dump_json(self, **options: Any) -> str:
            return self._dump(**options)

    return Kept


def _with_lists(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 may have a lone spec, of which pyiceberg writes a respelled copy into a list."""
    if "partition-spec" in stored and not stored.get("partition-specs"):
        stored["partition-specs"] = [{"spec-id": 0, "fields": stored["partition-spec"]}]
    return stored


def _merged(stored: Any, before: Any, after: Any) -> Any:
    """`before` is `stored` as pyiceberg understood it, and `after` what the commit made of that."""
    if before == after:
        return stored
    sides = stored, before, after
    if all(isinstance(side, dict) for side in sides):
        known = {
            key: _merged(stored[key], before[key], value)
            if key in stored and key in before
            else value
            for key, value in after.items()
        }
        return {key: value for key, value in stored.items() if key not in before} | known
    if all(isinstance(side, list) for side in sides) and len(stored) == len(before):
        old = {_id(read): (read, kept) for read, kept in zip(before, stored, strict=True)}
        pairs = ((item, *old.get(_id(item), (item, item))) for item in after)
        # An item is never edited. One that differs is a replacement, and inherits nothing.
        return [kept if item == read else item for item, read, kept in pairs]
    return after


def _id(item: Any) -> tuple[Any, ...]:
    return tuple(map(item.get, _IDS)) if isinstance(item, dict) else ()
