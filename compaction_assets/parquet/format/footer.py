"""Find and parse the footer at the end of a file's bytes."""

import re

from compaction_assets.parquet.format import compact_protocol
from compaction_assets.parquet.format.structs import MAGIC, FileMetaData

TRAILER_BYTES = 8

# Early versions of Arrow's writer got some bounds and null counts wrong.
_DOUBTED_WRITERS = re.compile(rb"parquet-cpp version|parquet-cpp-arrow version [0-5]\.")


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


def is_familiar(footer: FileMetaData, tail: memoryview) -> bool:
    """Whether we know all that it says, and can trust the order behind its bounds."""
    orders = footer.column_orders
    return (
        # A field that we do not know is missing when the footer is encoded again.
        len(footer_bytes(footer)) == footer_length(tail)
        and orders is not None
        and all(order.type_order is not None for order in orders)
        and not any(chunk.file_path for group in footer.row_groups for chunk in group.columns)
        and not _DOUBTED_WRITERS.match(footer.created_by or b"")
    )


def footer_bytes(footer: FileMetaData) -> bytes:
    data = compact_protocol.encode(footer)
    return data + len(data).to_bytes(4, "little") + MAGIC
