"""All that relies on the internals of pyiceberg 0.12 or pyarrow. Importing it patches nothing.

`updates` is apart because it is slow to import, and most commits do without it.
"""

import copy
from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import pyarrow.parquet as pq
from pyiceberg.avro.decoder import new_decoder as new_decoder
from pyiceberg.catalog import Catalog
from pyiceberg.conversions import from_json, to_json
from pyiceberg.io import FileIO
from pyiceberg.table import CommitTableResponse, StagedTable, Table
from pyiceberg.types import PrimitiveType, TimestampNanoType, TimestamptzNanoType
from pyiceberg.utils.datetime import micros_to_timestamp, timestamp_to_nanos, timestamptz_to_nanos

from compaction_assets.iceberg.compat.stored_json import keeping_the_unknown
from compaction_assets.storage import is_local
from compaction_assets.storage.schemes import refuse_misread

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
_NO_COMMITS = {
    "pyiceberg.catalog.dynamodb": "pyiceberg cannot commit to DynamoDB",
    "pyiceberg.catalog.bigquery_metastore": "pyiceberg cannot commit to a BigQuery metastore",
    "pyiceberg.catalog.noop": "the table was loaded from a file, and not from a catalog",
}


class _WithoutLooking:
    """Creates a file without asking if it exists, which S3 denies to whoever may not list.

    A metadata file has a UUID in its name.
    """

    def __init__(self, io: FileIO) -> None:
        self._io = io

    def new_output(self, location: str) -> Any:
        refuse_misread(self._io, location)
        file = self._io.new_output(location)
        return SimpleNamespace(location=location, create=lambda overwrite: file.create(True))


class WatchedCommit:
    """Commits, and learns how far a catalog that writes the metadata file itself has got.

    That file keeps what pyiceberg does not understand, and is compressed as the table asks.
    Of any other catalog, or one whose `commit_table` is not pyiceberg's own, it learns nothing.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.written_location: str | None = None
        self.error_before_swap: Exception | None = None
        self._base: Table | None = None
        steps = METADATA_STEPS.get(_committer(catalog), ())
        self._catalog = for_one_call(catalog)
        if steps:
            # A copy, so that other users of the catalog see no change.
            self._catalog = copy.copy(self._catalog)
            staging = "_update_and_stage_table"
            setattr(self._catalog, staging, partial(self._stage, getattr(catalog, staging)))
        for name in steps:
            setattr(self._catalog, name, partial(self._watch, getattr(catalog, name)))

    def send(self, *request: Any) -> CommitTableResponse:
        return self._catalog.commit_table(*request)

    def _stage(self, step: Callable[..., StagedTable], base: Table | None, *more: Any) -> Table:
        self._base, staged = base, step(base, *more)
        codec = staged.metadata.properties.get("write.metadata.compression-codec", "")
        stem = staged.metadata_location.removesuffix(".metadata.json")
        if codec.lower() == "gzip" and stem != staged.metadata_location:
            # Writers and readers go by the name.
            staged.metadata_location = f"{stem.removesuffix('.gz')}.gz.metadata.json"
        return staged

    def _watch(self, step: Callable[..., Any], *args: Any, **options: Any) -> Any:
        self.written_location = options.get("metadata_path", self.written_location)
        try:
            if self._base and "metadata" in options:
                options["metadata"] = keeping_the_unknown(self._base, options["metadata"])
            if not is_local(options.get("metadata_path", "")):
                options["io"] = _WithoutLooking(options["io"])
            return step(*args, **options)
        except Exception as error:
            self.error_before_swap = error
            raise


def for_one_call(catalog: Catalog) -> Catalog:
    """Hive's client has one transport, which each call replaces and closes under the others."""
    if not is_hive(catalog):
        return catalog
    own: Any = copy.copy(catalog)
    own._client = copy.copy(own._client)
    # So that it opens a new transport, and not the one that it was copied with.
    own._client._was_opened = True
    return own  # type: ignore[no-any-return]


def why_no_commits(catalog: Catalog) -> str | None:
    if (module := _committer(catalog)) != "pyiceberg.catalog.rest":
        return _NO_COMMITS.get(module)
    # Imported late, since only REST catalogs need it.
    from pyiceberg.catalog.rest import Capability

    if Capability.V1_UPDATE_TABLE in catalog._supported_endpoints:  # type: ignore[attr-defined]
        return None
    return "the endpoints that it advertises lack the one that updates a table"


def _committer(catalog: Catalog) -> str:
    return getattr(getattr(catalog, "commit_table", None), "__module__", "")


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
