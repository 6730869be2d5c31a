"""All that relies on the internals of pyiceberg 0.12 or pyarrow. Importing it patches nothing.

`updates` is apart because it is slow to import, and most commits do without it.
"""

import copy
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import pyarrow.parquet as pq
from pyiceberg.avro.decoder import new_decoder as new_decoder
from pyiceberg.catalog import Catalog
from pyiceberg.conversions import from_json, to_json
from pyiceberg.table import CommitTableResponse
from pyiceberg.types import PrimitiveType, TimestampNanoType, TimestamptzNanoType
from pyiceberg.utils.datetime import micros_to_timestamp, timestamp_to_nanos, timestamptz_to_nanos

ParquetReader = pq.ParquetReader
"""What lies under `ParquetFile`, which costs more to open."""

# By module, where `commit_table` reads or writes a metadata file. Each step precedes its swap.
METADATA_STEPS = {
    "pyiceberg.catalog.sql": ("load_table", "_write_metadata"),
    "pyiceberg.catalog.hive": ("_convert_hive_into_iceberg", "_write_metadata"),
    "pyiceberg.catalog.glue": (
        "_convert_glue_to_iceberg",
        "_write_metadata",
        "_write_metadata_no_exist_check",
    ),
}


class WatchedCommit:
    """Commits, and learns how far a catalog that writes the metadata file itself has got.

    Of any other catalog, or one whose `commit_table` is not pyiceberg's own, it learns nothing.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.written_location: str | None = None
        self.error_before_swap: Exception | None = None
        steps = METADATA_STEPS.get(getattr(catalog.commit_table, "__module__", ""), ())
        # A copy, with the same connections, so that other users of the catalog see no change.
        self._catalog = copy.copy(catalog) if steps else catalog
        for name in steps:
            setattr(self._catalog, name, partial(self._watch, getattr(catalog, name)))

    def send(self, *request: Any) -> CommitTableResponse:
        return self._catalog.commit_table(*request)

    def _watch(self, step: Callable[..., Any], *args: Any, **options: Any) -> Any:
        self.written_location = options.get("metadata_path", self.written_location)
        try:
            return step(*args, **options)
        except Exception as error:
            self.error_before_swap = error
            raise


def is_hive(catalog: Catalog) -> bool:
    # By name, since importing the class needs Thrift.
    return any(kind.__module__ == "pyiceberg.catalog.hive" for kind in type(catalog).__mro__)


@cache
def support_nanosecond_defaults() -> None:
    """pyiceberg has no JSON form for these values, so it cannot load a schema that has one."""
    for kind in (TimestampNanoType, TimestamptzNanoType):
        from_json.register(kind, _parse_nanos)
        to_json.register(kind, _format_nanos)


def _parse_nanos(kind: PrimitiveType, value: str | int) -> Any:
    if isinstance(value, int):
        return value
    has_zone = isinstance(kind, TimestamptzNanoType)
    return timestamptz_to_nanos(value) if has_zone else timestamp_to_nanos(value)


def _format_nanos(kind: PrimitiveType, nanos: int) -> Any:
    micros, rest = divmod(nanos, 1000)
    zone = "+00:00" if isinstance(kind, TimestamptzNanoType) else ""
    return f"{micros_to_timestamp(micros).isoformat(timespec='microseconds')}{rest:03}{zone}"
