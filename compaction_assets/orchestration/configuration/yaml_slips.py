"""Refuse what is valid YAML, but would silently widen what is rewritten or erased."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from compaction_assets.errors import InvalidPolicyError

_NARROWING = ("where", "name_pattern", "staging_location")


def refuse_blanks(settings: Mapping[str, Any]) -> None:
    if settings.get("exclude", ()) is None:
        raise InvalidPolicyError(
            "exclude has no value. List names, as in [db.audit], or give [] to exclude none."
        )
    items = list(_items([settings.get(key) for key in ("policy", "tables", "directories")]))
    for name in _NARROWING:
        values = [value for key, value in items if key == name]
        # Where it has a value elsewhere, a blank undoes that one.
        if values and all(value is None for value in values):
            raise InvalidPolicyError(f"{name} has no value. Give one, or leave the key out.")


def refuse_repeated_keys(path: Path, component: str) -> None:
    """Dagster's loader keeps the last of them. Other components in the file are not ours."""
    if not path.is_file():
        return
    for document in yaml.compose_all(path.read_bytes(), yaml.SafeLoader):
        if isinstance(document, yaml.MappingNode) and any(
            key.value == "type" and str(value.value).endswith(component)
            for key, value in document.value
        ):
            _refuse_repeats(document)


def _refuse_repeats(node: yaml.Node) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeats(item)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if (name := str(key.value)) in seen:
                raise InvalidPolicyError(
                    f"{name!r} is given twice, again on line {key.start_mark.line + 1}. Join the "
                    "two, or remove one."
                )
            seen.add(name)
            _refuse_repeats(value)


def _items(value: object) -> Iterator[tuple[object, object]]:
    """Keys and their values, at every depth."""
    if isinstance(value, Mapping):
        yield from value.items()
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from _items(inner)
