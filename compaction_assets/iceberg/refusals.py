"""Refuse a table whose metadata holds what a rewrite or its commit would lose."""

import json
from io import BytesIO

from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.serializers import Compressor
from pyiceberg.table import Table

from compaction_assets import storage
from compaction_assets.errors import UnsupportedTableError


def unsupported(what: str) -> UnsupportedTableError:
    return UnsupportedTableError(
        f"{what}, which is not supported. Nothing was changed; use another engine for this table."
    )


def refuse_encryption(table: Table) -> None:
    if "encryption.key-id" in table.properties or _lists_keys(table):
        raise unsupported(f"{'.'.join(table.name())} uses encryption")


def _lists_keys(table: Table) -> bool:
    """pyiceberg's model drops the keys, and a commit through it would too."""
    location = table.metadata_location
    if table.metadata.format_version < 3 or not location:
        return False
    try:
        stream = BytesIO(storage.read_bytes(table.io, location))
    except storage.StorageError:
        # A server may keep the file to itself, and it applies our commit without that model.
        if isinstance(table.catalog, MetastoreCatalog):
            raise
        return False
    stored = json.loads(Compressor.get_compressor(location).stream_decompressor(stream).read())
    keyed = any(snapshot.get("key-id") for snapshot in stored.get("snapshots", ()))
    return keyed or bool(stored.get("encryption-keys"))
