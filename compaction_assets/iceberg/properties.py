"""The table properties that we honour, with Java's defaults."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import pyarrow as pa

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.iceberg.columns import Leaf
from compaction_assets.parquet.write.output import BloomFilter, OutputFormat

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
_LEVELS = {"zstd": (-131_072, 22), "gzip": (1, 9), "brotli": (0, 11)}
_MAX_INT, _MAX_LONG = 2**31 - 1, 2**63 - 1


def bad_property(key: str, value: str, remedy: str) -> InvalidPolicyError:
    return InvalidPolicyError(f"The table property {key} cannot be {value!r}: {remedy}.")


def number(
    properties: Mapping[str, str],
    key: str,
    default: Number,
    *,
    least: float = 1,
    most: float = _MAX_LONG,
) -> Number:
    if key not in properties:
        return default
    parse: Callable[[str], Number] = type(default)
    try:
        if least <= (value := parse(properties[key])) <= most:
            return value
    except ValueError:
        pass
    limit = "or more" if most == _MAX_LONG else f"to {most}"
    raise bad_property(key, properties[key], f"set it to a plain number, {least} {limit}")


def target_file_bytes(properties: Mapping[str, str]) -> int:
    return number(properties, "write.target-file-size-bytes", 512 * 2**20)


def output_format(
    properties: Mapping[str, str], schema: pa.Schema, leaves: Sequence[Leaf]
) -> OutputFormat:
    def setting(name: str, default: Number, least: float = 1, most: float = _MAX_INT) -> Number:
        return number(properties, f"write.parquet.{name}", default, least=least, most=most)

    codec = _codec(properties, "write.parquet.compression-codec")
    level = None
    if codec in _LEVELS and "write.parquet.compression-level" in properties:
        level = setting("compression-level", 0, *_LEVELS[codec])
    return OutputFormat(
        schema=schema,
        codec=codec,
        codec_level=level,
        row_group_bytes=setting("row-group-size-bytes", 128 * 2**20, most=_MAX_LONG),
        row_group_rows=setting("row-group-limit", 0) or None,
        page_bytes=setting("page-size-bytes", 2**20),
        page_rows=setting("page-row-limit", 20_000),
        dictionary_bytes=setting("dict-size-bytes", 2 * 2**20),
        bloom_filters={
            position: BloomFilter(
                false_positive_rate=setting(
                    f"bloom-filter-fpp.column.{leaf.name}", 0.01, 1e-9, 0.99
                ),
                distinct_values=setting(f"bloom-filter-ndv.column.{leaf.name}", 0) or None,
                max_bytes=setting("bloom-filter-max-bytes", 2**20),
            )
            for position, leaf in enumerate(leaves)
            if leaf.kind not in ("boolean", "opaque")
            and is_true(properties, f"write.parquet.bloom-filter-enabled.column.{leaf.name}")
        },
        unordered_leaves=frozenset(
            position
            for position, leaf in enumerate(leaves)
            if not keeps_statistics(properties, leaf)
        ),
    )


def keeps_statistics(properties: Mapping[str, str], leaf: Leaf) -> bool:
    key = f"write.parquet.stats-enabled.column.{leaf.name}"
    return key not in properties or is_true(properties, key)


def delete_codec(properties: Mapping[str, str]) -> str:
    own = _codec(properties, "write.delete.parquet.compression-codec")
    return own or _codec(properties, "write.parquet.compression-codec") or "zstd"


def _codec(properties: Mapping[str, str], key: str) -> str | None:
    if not (name := properties.get(key)):
        return None
    if name.strip().lower() not in _CODECS:
        raise bad_property(key, name, f"choose one of {', '.join(_CODECS)}")
    return _CODECS[name.strip().lower()]


def is_true(properties: Mapping[str, str], key: str) -> bool:
    return properties.get(key, "").strip().lower() == "true"


def may_erase(properties: Mapping[str, str]) -> bool:
    """As in Java, anything but "true" says that the files may be another table's too."""
    return "gc.enabled" not in properties or is_true(properties, "gc.enabled")


def manifest_target_bytes(properties: Mapping[str, str]) -> int:
    return number(properties, "commit.manifest.target-size-bytes", 8 * 2**20)


def deletes_by_partition(properties: Mapping[str, str]) -> bool:
    """Whether a position delete file should cover a partition. Unset, it covers one data file."""
    value = properties.get(key := "write.delete.granularity", "file")
    if value.strip().lower() not in ("file", "partition"):
        raise bad_property(key, value, "choose file or partition")
    return value.strip().lower() == "partition"
