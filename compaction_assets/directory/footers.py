"""Read a file's footer, and the stamp by which we know our own outputs."""

import base64
from contextlib import suppress
from hashlib import blake2b

import msgspec
import pyarrow as pa

from compaction_assets.directory.stores.store import Store
from compaction_assets.parquet.format.footer import footer_length, parse_footer
from compaction_assets.parquet.format.structs import FileMetaData

ARROW_SCHEMA = b"ARROW:schema"
STAMP_KEY = b"compaction-assets"

_TAIL_BYTES = 2**16


class Stamp(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = 1
    group_id: str = msgspec.field(name="batch")
    parts: tuple[str, ...] | None
    """What `name_pattern` found in its inputs' names, which its own name need not match."""
    fingerprint: str = msgspec.field(name="mark")


def read_tail(store: Store, location: str) -> memoryview:
    """The footer, perhaps with more before it. Raises `ValueError` if there is none."""
    tail = memoryview(store.read_tail(location, _TAIL_BYTES))
    length = footer_length(tail)
    return tail if length <= len(tail) else memoryview(store.read_tail(location, length))


def key_values(footer: FileMetaData) -> dict[bytes, bytes]:
    return {pair.key: pair.value or b"" for pair in footer.key_value_metadata or ()}


def declared_schema(footer: FileMetaData) -> pa.Schema:
    """The Arrow schema that its writer stored, or else an empty one."""
    if not (stored := key_values(footer).get(ARROW_SCHEMA)):
        return pa.schema([])
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored))).remove_metadata()


def stamp_of(footer: FileMetaData) -> Stamp | None:
    with suppress(msgspec.MsgspecError):
        return msgspec.json.decode(key_values(footer).get(STAMP_KEY, b""), type=Stamp)
    return None


def stamp_at(store: Store, location: str) -> Stamp | None:
    with suppress(ValueError):
        return stamp_of(parse_footer(read_tail(store, location)))
    return None


def tail_digest(store: Store, location: str) -> str:
    """With its size, this tells a file from any other that a writer would make."""
    return blake2b(store.read_tail(location, _TAIL_BYTES), digest_size=16).hexdigest()
