"""Find and parse the footer at the end of a file's bytes."""

from compaction_assets.parquet import compact_protocol
from compaction_assets.parquet.structs import MAGIC, FileMetaData

TRAILER_BYTES = 8


def footer_length(tail: memoryview) -> int:
    """With the trailer that follows it."""
    if len(tail) < TRAILER_BYTES or tail[-4:] != MAGIC:
        if bytes(tail[-4:]) == b"PARE":
            raise ValueError("it is encrypted")
        raise ValueError("it does not end as a Parquet file does, so it may be cut off")
    return int.from_bytes(tail[-8:-4], "little") + TRAILER_BYTES


def parse_footer(tail: memoryview) -> FileMetaData:
    data = bytes(tail[-footer_length(tail) : -TRAILER_BYTES])
    return compact_protocol.decode(FileMetaData, data)[0]


def footer_bytes(footer: FileMetaData) -> bytes:
    data = compact_protocol.encode(footer)
    return data + len(data).to_bytes(4, "little") + MAGIC
