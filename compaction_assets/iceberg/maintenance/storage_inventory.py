"""Read what a store holds from an inventory, where listing it is too slow or is not allowed."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote_plus

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from pyiceberg.io import FileIO

from compaction_assets import storage
from compaction_assets.errors import CompactionError, describe, without_secrets
from compaction_assets.iceberg import properties
from compaction_assets.iceberg.catalog.handle import TableHandle
from compaction_assets.iceberg.locations import folders_of
from compaction_assets.iceberg.maintenance.other_tables import is_metadata
from compaction_assets.storage import ListedFile

# As Spark's file_list_view, S3 Inventory and GCS's inventory reports name them, less any `_`.
_COLUMNS = {
    "location": ("filepath", "location", "path"),
    "bucket": ("bucket",),
    "key": ("key", "name"),
    "time": ("lastmodified", "lastmodifieddate", "updated"),
    "size": ("size",),
    "is_latest": ("islatest",),
    "is_marker": ("isdeletemarker",),
}
_SCHEME = r"^(file:(//)?|[a-z0-9]+://)"


def files_of(table: TableHandle, inventory: str, roots: Sequence[str]) -> Iterator[ListedFile]:
    """Its metadata files tell who else uses these folders, so they are taken as they are now."""
    folder, then = folders_of(table.metadata)[1], []
    for file in _files_under(table.io, inventory, roots):
        if is_metadata(file.location) and file.location.rpartition("/")[0] == folder:
            then.append(file.location)
        else:
            yield file
    if not then and folder.startswith(tuple(roots)):
        raise CompactionError(
            f"The inventory {without_secrets(inventory)} has no metadata file under {folder}, so "
            "it is not a whole one of the table. No orphan was removed. Give one that lists every "
            f"file under {roots[0]}."
        )
    try:
        now = storage.list_files(table.io, folder)
    except storage.StorageError as error:
        if not storage.is_denial(error):
            raise
        now = _metadata_without_listing(table, then)
    yield from (file for file in now if is_metadata(file.location))


def _metadata_without_listing(table: TableHandle, then: Sequence[str]) -> list[ListedFile]:
    now, _ = storage.look_up(table.io, then)
    gone = set(then) - {file.location for file in now}
    erases_its_own = properties.is_true(
        table.metadata.properties, "write.metadata.delete-after-commit.enabled"
    )
    if gone and not erases_its_own:
        raise CompactionError(
            f"{min(gone)} has gone since the inventory was made, and may have been another "
            "table's. No orphan was removed. Give a newer inventory."
        )
    return now


def _files_under(io: FileIO, inventory: str, roots: Sequence[str]) -> Iterator[ListedFile]:
    """Each with the spelling of its root, whatever scheme the inventory uses."""
    starts = {f"{start}/": f"{root}/" for root in roots for start in _spellings(root)}
    for paths, times, sizes in _batches(io, inventory):
        for start, root in starts.items():
            inside = pc.and_(pc.starts_with(paths, start), pc.invert(pc.ends_with(paths, "/")))
            own = (column.filter(inside).to_pylist() for column in (paths, times, sizes))
            for path, seconds, size_bytes in zip(*own, strict=True):
                yield ListedFile(root + path[len(start) :], seconds or 0, size_bytes or 0)


def _spellings(root: str) -> set[str]:
    """On a disk, `find` gives paths as it was given them."""
    if not storage.is_local(root):
        return {_without_scheme(root)}
    relative = os.path.relpath(path := storage.local_path(root))
    return {_without_scheme(root), os.path.abspath(path), relative, f"./{relative}"}


def _batches(io: FileIO, inventory: str) -> Iterator[tuple[Any, Any, Any]]:
    """Paths without their scheme, seconds since the epoch, and sizes."""
    with _explaining(inventory):
        for location, header in _parts(io, inventory):
            for rows in _rows_of(io, location, header):
                yield _columns_of(rows, has_escaped_keys=bool(header))


@contextmanager
def _explaining(inventory: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, pa.ArrowException) as error:
        raise CompactionError(
            f"Cannot use the inventory {without_secrets(inventory)}: "
            f"{describe(error).rstrip('.')}. No orphan was removed. Give Parquet, or CSV with "
            "commas, that has the columns file_path and last_modified, or S3 Inventory's "
            "manifest.json."
        ) from None


def _parts(io: FileIO, inventory: str) -> list[tuple[str, list[str] | None]]:
    """Each file, with its columns if it has no header."""
    if not inventory.endswith(".json"):
        return [(inventory, None)]
    with closing(_open(io, inventory)) as stream:
        manifest = json.loads(stream.read())
    if (kind := manifest["fileFormat"].lower()) not in ("csv", "parquet"):
        raise ValueError(f"its files are {kind.upper()}")
    header = [name.strip() for name in manifest["fileSchema"].split(",")] if kind == "csv" else None
    bucket = manifest["destinationBucket"].rpartition(":")[2]
    return [(f"s3://{bucket}/{file['key']}", header) for file in manifest["files"]]


def _rows_of(io: FileIO, location: str, header: list[str] | None) -> Iterator[pa.RecordBatch]:
    with closing(_open(io, location)) as stream:
        if location.lower().endswith(".parquet"):
            file = pq.ParquetFile(stream)
            yield from file.iter_batches(columns=[*_find(file.schema_arrow.names).values()])
            return
        packing = "gzip" if location.lower().endswith(".gz") else None
        text = pa.input_stream(stream, compression=packing)
        # A key may look like a number, and a time in a later block unlike the first.
        as_text = pyarrow.csv.ConvertOptions(default_column_type=pa.string())
        names = pyarrow.csv.ReadOptions(column_names=header)
        yield from pyarrow.csv.open_csv(text, read_options=names, convert_options=as_text)


def _open(io: FileIO, location: str) -> Any:
    if storage.is_local(location):
        return pa.OSFile(str(Path(storage.local_path(location)).expanduser()))
    return storage.request(io, location, "open", lambda: storage.open_input(io, location))


def _find(names: Sequence[str]) -> dict[str, str]:
    plain = {name.strip().lower().replace("_", "").replace("-", ""): name for name in names}
    found = {
        role: name
        for role, spellings in _COLUMNS.items()
        if (name := next(filter(None, map(plain.get, spellings)), None))
    }
    if "time" not in found or not ("location" in found or {"bucket", "key"} <= found.keys()):
        raise ValueError(f"its columns are {', '.join(names)}")
    return found


def _columns_of(rows: pa.RecordBatch, *, has_escaped_keys: bool) -> tuple[Any, Any, Any]:
    names = _find(rows.schema.names)
    for role, unwanted in (("is_latest", "false"), ("is_marker", "true")):
        if role in names:
            said = pc.utf8_lower(rows[names[role]].cast(pa.string()))
            rows = rows.filter(pc.not_equal(said.fill_null(""), unwanted))
    column = {role: rows[name] for role, name in names.items()}
    if "location" in column:
        paths = pc.replace_substring_regex(column["location"].cast(pa.string()), _SCHEME, "")
    else:
        keys = column["key"].cast(pa.string())
        if has_escaped_keys:
            keys = pa.array(map(unquote_plus, keys.to_pylist()), pa.string())
        paths = pc.binary_join_element_wise(column["bucket"].cast(pa.string()), keys, "/")
    sizes = (
        _without_blanks(column["size"]).cast(pa.int64())
        if "size" in column
        else pa.nulls(len(rows))
    )
    return paths, _seconds(_without_blanks(column["time"])), sizes


def _seconds(times: Any) -> Any:
    if not pa.types.is_timestamp(times.type):
        if not (pa.types.is_string(times.type) or pa.types.is_large_string(times.type)):
            raise ValueError(f"its times are of the type {times.type}, and not timestamps")
        # find writes more digits than any timestamp has.
        whole = pc.replace_substring_regex(times, r"(:\d\d)\.\d+", r"\1")
        try:
            times = whole.cast(pa.timestamp("s", "UTC"))
        except pa.ArrowInvalid:
            raise ValueError(
                "its times must have a zone, and look like 2026-01-31T09:00:00Z. Its first is "
                f"{times.drop_null()[0].as_py()!r}"
            ) from None
    per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[times.type.unit]
    return pc.divide(times.cast(pa.int64()).cast(pa.float64(), safe=False), float(per_second))


def _without_blanks(column: Any) -> Any:
    return (
        pc.if_else(pc.equal(column, ""), None, column)
        if pa.types.is_string(column.type)
        else column
    )


def _without_scheme(location: str) -> str:
    return re.sub(_SCHEME, "", location)
