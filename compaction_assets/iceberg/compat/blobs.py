"""Let pyiceberg 0.12 load statistics with a blob of any type, such as Presto's. It knows two."""

from functools import cache
from typing import Any

from pyiceberg.table import metadata
from pyiceberg.table.statistics import BlobMetadata

_KNOWN = ("apache-datasketches-theta-v1", "deletion-vector-v1")


@cache
def support_any_blob_type() -> None:
    """From now on, in all of this process: a catalog builds its table before we can see it."""
    # Every version's model calls this first. Rebuilding the models would disturb other threads.
    clean_up = metadata.cleanup_snapshot_id
    metadata.cleanup_snapshot_id = lambda data: clean_up(_with_built_blobs(data))


def _with_built_blobs(data: dict[str, Any]) -> dict[str, Any]:
    if isinstance(data, dict) and isinstance(files := data.get("statistics"), list):
        return data | {"statistics": list(map(_file, files))}
    return data


def _file(file: Any) -> Any:
    if isinstance(file, dict) and isinstance(blobs := file.get("blob-metadata"), list):
        return file | {"blob-metadata": list(map(_blob, blobs))}
    return file


def _blob(blob: Any) -> Any:
    if not (isinstance(blob, dict) and isinstance(kind := blob.get("type"), str)) or kind in _KNOWN:
        return blob
    # What is already built is not validated again.
    return BlobMetadata.model_validate(blob | {"type": _KNOWN[0]}).model_copy(update={"type": kind})
