"""The rows of the tables that Python and the compiled loops hand each other."""

import numpy as np


def _numbers(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names])


FOOTER = _numbers("rows", "row_groups", "schema_at", "schema_end", "pairs_at", "pairs_end")
"""With where the schema and the key-value pairs lie among the footer's bytes."""

CHUNK = _numbers(
    # From the footer. A slot is a value, a null or an empty list.
    "start",
    "end",
    "type",
    "codec",
    "rows",
    "slots",
    "text_bytes",
    # From the page headers.
    "leaf",  # The output's, or NOT_TAKEN.
    "first_page",
    "page_count",
    "checksums",
    "entries",  # Those of its dictionary, and each value of a plain page.
    "packed_bytes",  # Compressed.
    "unpacked_bytes",  # What those decompress to.
    "loose_bytes",  # Stored uncompressed.
    "has_loose_entries",
    "work_bytes",  # What decoding it takes.
    "copyable_bytes",
    # From its place among the chunks that are transcoded together.
    "owner",
    "first_row",
    # From its levels. Leaves that lie in one list must agree on it.
    "shape_before",
    "shape_after",
)

PAGE = _numbers(
    "address",  # Of the body. Whoever holds the table keeps that memory alive.
    "body_bytes",
    "type",
    "encoding",
    "slots",
    "nulls",  # As a version 2 header claims.
    "repetition_bytes",  # Version 2 keeps its levels before the compressed part.
    "definition_bytes",
    "stored_bytes",  # Of the rest.
    "size_bytes",  # Of the rest, uncompressed.
    "is_packed",
    "checksum",  # -1 if it has none.
)

LEAF = _numbers(
    "position",  # Among the output's leaves, or NOT_TAKEN.
    "type",
    "width",  # 0 if each value comes after its length.
    "order",
    "max_repetition",
    "max_definition",
    "item_levels",  # A bit for each definition level at which a list has an item.
    # The levels of the lowest ancestor that it shares with the leaf before it, and after it.
    "repetition_before",
    "definition_before",
    "repetition_after",
    "definition_after",
)

SPAN = np.dtype([("start", np.uint32), ("size", np.uint32)])
"""Where a plain-encoded value lies among some bytes."""

TOTALS = _numbers("size_bytes", "text_bytes", "checksums")

COUNTS = _numbers("slots", "values", "entries", "rows", "size_bytes")

NEW_PAGE = _numbers(
    "end",  # Of its body, which starts where the page before it ends.
    "slots",
    "values",
    "rows",
    "nans",
    "plain_bytes",
    "lower_start",  # Both bounds start at -1 if there are none.
    "lower_end",
    "upper_start",
    "upper_end",
)

NOT_TAKEN = -1
TOO_SMALL = -1
"""What a loop returns if the table that it fills needs more rows."""

SIGNED, UNSIGNED, FLOATING, BYTEWISE, SIGNED_BYTEWISE = range(5)
LENGTH_BYTES = 4
MAX_DEFINITION = 62
