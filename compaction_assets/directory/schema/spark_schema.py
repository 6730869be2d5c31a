"""Unite the schemas that Spark keeps in its footers, and trusts over Parquet's own."""

from typing import Any

KEY = b"org.apache.spark.sql.parquet.row.metadata"


def united(first: Any, second: Any) -> Any:
    """None if a type differs, or a file has no such schema. Spark then goes by Parquet's."""
    if first == second:
        return first
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return None
    if first["type"] != second["type"] or first["type"] == "udt":
        return None
    if first["type"] == "struct":
        return _united_struct(first, second)
    parts = {
        key: (first[key] or second[key]) if isinstance(value, bool) else united(value, second[key])
        for key, value in first.items()
    }
    return None if None in parts.values() else parts


def irreplaceable_column(schema: Any) -> str | None:
    """A column whose type Parquet's schema does not tell, such as an interval or a vector."""
    return next((f["name"] for f in schema["fields"] if _is_sparks_own(f["type"])), None)


def _united_struct(first: Any, second: Any) -> Any:
    others = {field["name"]: field for field in second["fields"]}
    fields = []
    for field in first["fields"]:
        other = others.pop(field["name"], field | {"nullable": True})
        if (kind := united(field["type"], other["type"])) is None:
            return None
        metadata = {k: v for k, v in field["metadata"].items() if other["metadata"].get(k) == v}
        nullable = field["nullable"] or other["nullable"]
        fields.append(field | {"type": kind, "nullable": nullable, "metadata": metadata})
    return first | {"fields": [*fields, *(field | {"nullable": True} for field in others.values())]}


def _is_sparks_own(kind: Any) -> bool:
    if isinstance(kind, str):
        return kind.startswith("interval")
    if kind["type"] == "struct":
        return irreplaceable_column(kind) is not None
    below = (kind[key] for key in ("elementType", "keyType", "valueType") if key in kind)
    return kind["type"] == "udt" or any(map(_is_sparks_own, below))
