"""Refuse text that is not UTF-8, which neither pyarrow's reader nor the compiled loops notice."""

from typing import Any

import pyarrow as pa


def check_utf8(large_binary: Any) -> None:
    try:
        large_binary.view(pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        raise ValueError("it has text that is not UTF-8") from None
