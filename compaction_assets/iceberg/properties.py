"""The table properties that we honour, with Java's defaults."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import pyarrow as pa

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.iceberg.columns import Leaf
from compaction_assets.parquet.output import BloomFilter, OutputFormat

Number = TypeVar("Number", int, float)

_CODECS = {
    "zstd": "zstd",
    "gzip": "gzip",
    "snappy": "snappy",
    "brotli": "brotli",
    "lz4": "lz4",
    "lz4_raw": "lz4",
    "uncompressed": "none",
    "none": "none",
}


def bad_property(key: str, value: str, remedy: str) -> InvalidPolicyError:
    return InvalidPolicyError(f"The table property {key} cannot be {value!r}: {remedy}.")


def number(properties: Mapping[str, str], key: str, default: Number, *, least: float = 1) -> Number:
    if key not in properties:
        return default
    parse: Callable[[str], Number] = type(default)
    try:
        if (value := parse(properties[key])) >= least:
            return value
    except ValueError:
        pass
    raise bad_property(key, properties[key], f"set it to a plain number, {least} or more")


def target_file_bytes(properties: Mapping[str, str]) -> int:
    return number(properties, "write.target-file-size-bytes", 512 * 2**20)


def output_format(
    properties: Mapping[str, str], schema: pa.Schema, leaves: Sequence[Leaf]
) -> OutputFormat:
    def setting(name: str, default: Number, least: float = 1) -> Number:
        return number(properties, f"write.parquet.{name}", default, least=least)

    codec = None
    if name := properties.get(key := "write.parquet.compression-codec"):
        codec = _CODECS.get(name.strip().lower())
        if codec is None:
            raise bad_property(key, name, f"choose one of {', '.join(_CODECS)}")
    level = None
    if "write.parquet.compression-level" in properties:
        level = setting("compression-level", 0, least=-131072)
    return OutputFormat(
        schema=schema,
        codec=codec,
        codec_level=level if codec in ("zstd", "gzip", "brotli") else None,
        row_group_bytes=setting("row-group-size-bytes", 128 * 2**20),
        row_group_rows=setting("row-group-limit", 0) or None,
        page_bytes=setting("page-size-bytes", 2**20),
        page_rows=setting("page-row-limit", 20_000),
        dictionary_bytes=setting("dict-size-bytes", 2 * 2**20),
        bloom_filters={
            position: BloomFilter(
                false_positive_rate=setting(f"bloom-filter-fpp.column.{leaf.name}", 0.01, 1e-9),
                distinct_values=setting(f"bloom-filter-ndv.column.{leaf.name}", 0) or None,
                max_bytes=setting("bloom-filter-max-bytes", 2**20),
            )
            for position, leaf in enumerate(leaves)
            if leaf.kind != "boolean"
            and is_true(properties, f"write.parquet.bloom-filter-enabled.column.{leaf.name}")
        },
    )


def is_true(properties: Mapping[str, str], key: str) -> bool:
    return properties.get(key, "").strip().lower() == "true"
