"""Unite the key-value metadata of a file group's files, so that it is true of their output.

Arrow's, pandas's, GeoParquet's and Spark's entries are understood. Any other is kept only if all
files have it with one value.
"""

import json
from collections.abc import Mapping
from typing import Any

from compaction_assets.directory.footers import ARROW_SCHEMA, STAMP_KEY
from compaction_assets.directory.schema import spark_schema
from compaction_assets.directory.schema.shapes import ClashError, Column, Shape

_PANDAS, _GEO = b"pandas", b"geo"
_SPARK = b"org.apache.spark."
_SPARK_VERSION = _SPARK + b"version"
_GEO_MEANING = ("encoding", "crs", "edges", "epoch")


def check(entries: Mapping[bytes, bytes]) -> None:
    """Raise `ValueError` for a file whose metadata could not be kept true."""
    if b"iceberg.schema" in entries:
        raise ValueError("it was written for an Iceberg table, which may still hold it")
    try:
        indexes = json.loads(entries[_PANDAS])["index_columns"] if _PANDAS in entries else []
        ordered = [] if entries.keys() & {ARROW_SCHEMA, STAMP_KEY} else _ordered_columns(entries)
        named = [index["name"] for index in indexes if isinstance(index, dict) and index["name"]]
        KeyValues().add(entries, (), "")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError("its pandas, GeoParquet or Spark metadata cannot be read") from None
    if named:
        raise ValueError(
            f"its pandas index {named[0]!r} exists only in its metadata, and would be lost. "
            "Write it with index=True"
        )
    if ordered:
        raise ValueError(
            f"the order of the categories in its column {ordered[0]!r} would be lost. "
            "Write it with engine='pyarrow'"
        )


def _ordered_columns(entries: Mapping[bytes, bytes]) -> list[str]:
    """fastparquet says so only here."""
    columns = json.loads(entries[_PANDAS])["columns"] if _PANDAS in entries else []
    return [column["name"] for column in columns if (column.get("metadata") or {}).get("ordered")]


class KeyValues:
    def __init__(self) -> None:
        self.has_arrow_schema = False
        self._common: dict[bytes, bytes] | None = None
        self._calendar: tuple[dict[bytes, bytes], str] | None = None
        self._spark_version: bytes | None = None
        self._spark_schema: Any = None
        self._spark_only: tuple[str, str] | None = None
        self._spark_lost_at: str | None = None
        self._pandas: dict[str, Any] | None = None
        self._pandas_columns: dict[str, list[tuple[Column | None, Any]]] = {}
        self._geo: dict[str, Any] | None = None
        self._geo_origins: dict[str, str] = {}
        self._not_geo: dict[str, str] = {}

    def add(self, entries: Mapping[bytes, bytes], shape: Shape, origin: str) -> None:
        own = (ARROW_SCHEMA, _PANDAS, _GEO, STAMP_KEY, spark_schema.KEY)
        known = entries if self._common is None else self._common
        self._common = {k: v for k, v in known.items() if k not in own and entries.get(k) == v}
        self.has_arrow_schema |= ARROW_SCHEMA in entries
        self._add_calendar(entries, shape, origin)
        self._add_spark_schema(json.loads(entries.get(spark_schema.KEY, b"null")), origin)
        if _PANDAS in entries:
            self._add_pandas(json.loads(entries[_PANDAS]), shape)
        self._add_geo(json.loads(entries[_GEO]) if _GEO in entries else None, shape, origin)

    def for_output(
        self, union: Shape, rows: int, categories: Mapping[str, int]
    ) -> dict[bytes, bytes]:
        entries = dict(self._common or {})
        if self._spark_version:
            entries[_SPARK_VERSION] = self._spark_version
        if self._calendar:
            entries |= self._calendar[0]
        if self._spark_schema and not self._spark_lost_at:
            entries[spark_schema.KEY] = json.dumps(self._spark_schema).encode()
        if self._pandas:
            entries[_PANDAS] = json.dumps(self._pandas_for(union, rows, categories)).encode()
        if self._geo:
            entries[_GEO] = json.dumps(self._geo).encode()
        return entries

    def _add_calendar(self, entries: Mapping[bytes, bytes], shape: Shape, origin: str) -> None:
        """Spark shifts old dates by these entries, and by whether its version is before 3.1."""
        version = entries.get(_SPARK_VERSION)
        calendar = {k: v for k, v in entries.items() if k.startswith(_SPARK + b"legacy")}
        if calendar and (zone := entries.get(_SPARK + b"timeZone")):
            calendar[_SPARK + b"timeZone"] = zone
        if version and version < b"3.1":
            calendar[_SPARK_VERSION] = version
        elif version:
            self._spark_version = self._spark_version or version
        if (not calendar and self._calendar and not self._calendar[0]) or not _has_dates(shape):
            return
        self._calendar = self._calendar or (calendar, origin)
        if _by_major_version(calendar) != _by_major_version(self._calendar[0]):
            raise ClashError(
                f"Spark reads the dates of {self._calendar[1]} and {origin} by different calendars"
            )

    def _add_spark_schema(self, schema: Any, origin: str) -> None:
        if schema and (column := spark_schema.irreplaceable_column(schema)):
            self._spark_only = self._spark_only or (column, origin)
        self._spark_schema = spark_schema.united(self._spark_schema or schema, schema)
        if not self._spark_schema:
            self._spark_lost_at = self._spark_lost_at or origin
        if self._spark_only and self._spark_lost_at:
            column, first = self._spark_only
            raise ClashError(
                f"only Spark's schema tells the type of the column {column!r} in {first}, "
                f"and {self._spark_lost_at} has other types or no such schema"
            )

    def _add_pandas(self, described: dict[str, Any], shape: Shape) -> None:
        stored = [index for index in described["index_columns"] if isinstance(index, str)]
        if self._pandas is None:
            self._pandas = {**described, "index_columns": stored}
        if self._pandas["index_columns"] != stored:
            # Its values stay, as ordinary columns.
            self._pandas["index_columns"] = []
        if self._pandas.get("attributes") != described.get("attributes"):
            self._pandas.pop("attributes", None)
        columns = {column.name: column for column in shape}
        for entry in described["columns"]:
            name = entry.get("field_name", entry["name"])
            variants = self._pandas_columns.setdefault(name, [])
            if all(known != columns.get(name) for known, _ in variants):
                variants.append((columns.get(name), entry))

    def _pandas_for(self, union: Shape, rows: int, categories: Mapping[str, int]) -> dict[str, Any]:
        assert self._pandas
        entries = []
        for column in union:
            if not (variants := self._pandas_columns.get(column.name)):
                continue
            fitting = (e for known, e in variants if known and _is_shown_alike(known, column))
            # With no better word, pandas goes by the Arrow type.
            vague = {"pandas_type": "object", "numpy_type": "object", "metadata": None}
            entry = dict(next(fitting, variants[0][1] | vague))
            if entry["pandas_type"] == "categorical" and column.name in categories:
                entry["metadata"] = entry["metadata"] | {"num_categories": categories[column.name]}
            if entry["name"] is None and column.name not in self._pandas["index_columns"]:
                # It was an index without a name, in only some of the files.
                entry["name"] = column.name
            entries.append(entry)
        counting = {"kind": "range", "name": None, "start": 0, "stop": rows, "step": 1}
        indexes = self._pandas["index_columns"] or [counting]
        return {**self._pandas, "index_columns": indexes, "columns": entries}

    def _add_geo(self, described: dict[str, Any] | None, shape: Shape, origin: str) -> None:
        columns = described["columns"] if described else {}
        if described:
            self._geo = self._geo or {**described, "columns": {}}
            self._geo["version"] = max(self._geo["version"], described["version"])
        for name, column in columns.items():
            assert self._geo
            first = self._geo_origins.setdefault(name, origin)
            known = self._geo["columns"].setdefault(name, column)
            if key := next(
                (k for k in _GEO_MEANING if known.get(k, ...) != column.get(k, ...)), ""
            ):
                raise ClashError(
                    f"the column {name!r} has another {key} in {first} than in {origin}"
                )
            self._geo["columns"][name] = _united_geometry(known, column)
        for column in shape:
            if column.name not in columns and not (column.leaf and column.leaf.is_null):
                self._not_geo.setdefault(column.name, origin)
        for name, first in self._geo_origins.items():
            if other := self._not_geo.get(name):
                raise ClashError(f"the column {name!r} is a geometry in {first} and not in {other}")


def _is_shown_alike(first: Column, second: Column) -> bool:
    return bool(first.shown == second.shown and first.children == second.children)


def _has_dates(shape: Shape) -> bool:
    leaves = (leaf for column in shape for _, leaf in column.leaves())
    return any(leaf.name in ("date", "timestamp", "INT96") for leaf in leaves)


def _by_major_version(calendar: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
    return {key: value[:1] if key == _SPARK_VERSION else value for key, value in calendar.items()}


def _united_geometry(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    column = {key: value for key, value in first.items() if second.get(key, ...) == value}
    # An empty list means that any type may occur.
    types = [first.get("geometry_types"), second.get("geometry_types")]
    column["geometry_types"] = sorted({*types[0], *types[1]}) if types[0] and types[1] else []
    boxes = [first.get("bbox") or [], second.get("bbox") or []]
    half = len(boxes[0]) // 2
    # A box that crosses the antimeridian begins east of its end.
    if half and len(boxes[0]) == len(boxes[1]) and all(box[0] <= box[half] for box in boxes):
        pairs = list(zip(*boxes, strict=True))
        column["bbox"] = [*map(min, pairs[:half]), *map(max, pairs[half:])]
    return column
