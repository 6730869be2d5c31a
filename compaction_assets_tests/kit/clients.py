"""Open a catalog or S3. Imports come late, since a peer may have only one of the libraries."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyarrow.fs import S3FileSystem
    from pyiceberg.catalog import Catalog


def open_catalog(catalog_file: Path | str, warehouse: Path | str, **storage: str) -> "Catalog":
    from pyiceberg.catalog.sql import SqlCatalog

    return SqlCatalog(
        "default", uri=f"sqlite:///{catalog_file}", warehouse=str(warehouse), **storage
    )


def s3_filesystem(storage: Mapping[str, str], **options: Any) -> "S3FileSystem":
    from pyarrow.fs import S3FileSystem

    return S3FileSystem(
        endpoint_override=storage["s3.endpoint"],
        region=storage["s3.region"],
        access_key=storage["s3.access-key-id"],
        secret_key=storage["s3.secret-access-key"],
        **options,
    )
