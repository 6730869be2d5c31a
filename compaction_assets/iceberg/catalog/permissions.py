"""What a catalog and a store must allow, in their words, and a way to ask that changes nothing."""

import re
import uuid
from typing import Any

from pyiceberg import exceptions
from pyiceberg.catalog import Catalog
from pyiceberg.table import Table
from pyiceberg.table.update import AssertTableUUID

from compaction_assets import storage
from compaction_assets.errors import CompactionError, describe
from compaction_assets.iceberg.catalog.committable import refuse_uncommittable
from compaction_assets.iceberg.catalog.sending import Failure, send_updates
from compaction_assets.storage.faults import causes

_IN_CATALOGS = {
    "GlueCatalog": {
        "list": "glue:GetDatabases and glue:GetTables",
        "load": "glue:GetTable",
        "commit": "glue:UpdateTable",
    },
    "SqlCatalog": {
        "list": "SELECT on iceberg_tables and iceberg_namespace_properties",
        "load": "SELECT on iceberg_tables",
        "commit": "UPDATE on iceberg_tables",
    },
}
_IN_ANY_CATALOG = {
    "list": "the right to list namespaces and tables",
    "load": "the right to load the table",
    "commit": "the right to update the table",
}
_VERBS = "read", "list", "write", "delete"
_IN_STORES = {
    ("s3",): ("s3:GetObject", "s3:ListBucket", "s3:PutObject", "s3:DeleteObject"),
    ("gs", "gcs"): [f"storage.objects.{each}" for each in ("get", "list", "create", "delete")],
    ("abfs", "wasb"): (
        "blobs/read, or r in a SAS token",
        "blobs/read on the container, or l in a SAS token",
        "blobs/write, or w in a SAS token",
        "blobs/delete, or d in a SAS token",
    ),
}
_DENIED_BY_CATALOG = re.compile(
    r"AccessDeniedException|permission denied for|command denied to|readonly database"
)


def needed_in(catalog: Catalog, action: str) -> str:
    return _IN_CATALOGS.get(type(catalog).__name__, _IN_ANY_CATALOG)[action]


def needed_at(location: str, verb: str) -> str:
    verb = verb if verb in _VERBS else "read"
    for schemes, names in _IN_STORES.items():
        if location.startswith(schemes):
            return names[_VERBS.index(verb)]
    return f"the right to {verb} files there"


def missing_in(catalog: Catalog, action: str, error: Exception) -> str | None:
    """None if the error is no denial."""
    for cause in causes(error):
        if isinstance(cause, exceptions.UnauthorizedError | exceptions.AuthorizationExpiredError):
            return "a valid token or credential"
        if isinstance(cause, exceptions.ForbiddenError) or _DENIED_BY_CATALOG.search(str(cause)):
            return needed_in(catalog, action)
    # Most catalogs leave it to us to read the metadata file.
    warehouse = str(catalog.properties.get("warehouse", ""))
    return needed_at(warehouse, "read") if storage.is_denial(error) else None


def try_committing(table: Table) -> bool:
    """Raises if we may not. False where only a commit that lands could tell."""
    refuse_uncommittable(table)
    if type(table.catalog).__name__ == "SqlCatalog":
        _update_no_row(table.catalog)
        return True
    if type(table.catalog).__name__ != "RestCatalog":
        return False
    # It has no update, and a requirement that cannot hold. A server checks our rights first.
    answer = send_updates(table, [AssertTableUUID(uuid=uuid.uuid4())], [])
    if isinstance(answer, Failure) and not answer.lost_a_race:
        raise CompactionError(f"The catalog refuses: {describe(answer.error)}.") from answer.error
    return True


def _update_no_row(catalog: Any) -> None:
    """A database checks our rights even so."""
    try:
        with catalog.engine.connect() as connection:
            connection.exec_driver_sql(
                "UPDATE iceberg_tables SET metadata_location = metadata_location WHERE 1 = 0"
            )
    except Exception as error:
        cause = getattr(error, "orig", error)
        raise CompactionError(f"The catalog refuses: {describe(cause)}.") from error
