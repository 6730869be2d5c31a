"""Refuse a table whose metadata holds what a rewrite or its commit would lose."""

import json
from contextlib import suppress
from io import BytesIO

from pyiceberg.serializers import Compressor
from pyiceberg.table import Table

from compaction_assets import storage
from compaction_assets.errors import UnsupportedTableError


def refuse_encryption(table: Table) -> None:
    if "encryption.key-id" in table.properties or _lists_keys(table):
        raise UnsupportedTableError(
            f"{'.'.join(table.name())} uses encryption, which cannot be carried over. "
            "Nothing was written; compact this table with another engine."
        )


def _lists_keys(table: Table) -> bool:
    """pyiceberg's model drops the keys, and a commit through it would too."""
    location = table.metadata_location
    # A file that we cannot read belongs to a server, which applies our commit itself.
    with suppress(storage.StorageError):
        if table.metadata.format_version > 2 and location:
            stream = BytesIO(storage.read_bytes(table.io, location))
            stored = json.loads(
                Compressor.get_compressor(location).stream_decompressor(stream).read()
            )
            keyed = any(snapshot.get("key-id") for snapshot in stored.get("snapshots", ()))
            return keyed or bool(stored.get("encryption-keys"))
    return False
