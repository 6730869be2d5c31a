"""Renew the storage credentials that a catalog vends with a table. pyiceberg lets them expire."""

import logging

from pyiceberg.io import S3_ENDPOINT, S3_SIGNER, FileIO
from pyiceberg.table import Table

from compaction_assets.errors import CompactionError
from compaction_assets.iceberg.catalog.catalogs import load_table
from compaction_assets.storage import RenewingFileIO
from compaction_assets.storage.schemes import refuse_unreachable

_TEMPORARY = (
    "s3.session-token",
    "s3.access-key-id",
    "gcs.oauth2.token",
    "adls.sas-token",
    "adls.token",
    "adls.connection-string",
)

logger = logging.getLogger(__name__)


def lasting_io(table: Table) -> FileIO:
    """The table's own FileIO, wrapped only if the catalog gave it its credentials."""
    io, catalog, name, uuid = table.io, table.catalog, table.name(), table.metadata.table_uuid
    refuse_unreachable(io, table.metadata.location)
    if isinstance(io, RenewingFileIO) or not _is_vended(table):
        return io

    def fetch() -> FileIO | None:
        try:
            fresh = load_table(catalog, name)
        except CompactionError as error:
            logger.warning("The storage credentials could not be renewed. %s", error)
            return None
        # Credentials for another table or endpoint must not replace the ones in use.
        is_alike = (
            fresh.metadata.table_uuid == uuid
            and type(fresh.io) is type(io)
            and _is_vended(fresh)
            and fresh.io.properties.get(S3_ENDPOINT) == io.properties.get(S3_ENDPOINT)
        )
        return fresh.io if is_alike else None

    return RenewingFileIO(io, fetch)


def _is_vended(table: Table) -> bool:
    # A user's own FileIO need not have called its base's constructor.
    properties = getattr(table.io, "properties", {})
    # A signer is called with the catalog's token, which only a call to the catalog renews.
    return bool(properties.get(S3_SIGNER)) or any(
        key.startswith(_TEMPORARY) and value != table.catalog.properties.get(key)
        for key, value in properties.items()
    )
