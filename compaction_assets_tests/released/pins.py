"""Facts about a release, as lists of texts by subject. Later code may add facts, and lose none."""

from collections import defaultdict
from functools import cache
from pathlib import Path

import yaml

PINS = Path(__file__).with_name("pins.yaml")


@cache
def pinned() -> dict:
    return yaml.safe_load(PINS.read_text(encoding="utf-8"))


def facts() -> dict[str, set[str]]:
    return defaultdict(set)


def lost(section, found) -> dict[str, list[str]]:
    return {
        subject: missing
        for subject, promised in pinned()[section].items()
        if (missing := [fact for fact in promised if fact not in found.get(subject, ())])
    }


def add_keys(found, subject, value) -> None:
    """Every key in a JSON value, with its type."""
    if isinstance(value, list):
        for item in value:
            add_keys(found, f"{subject}[]", item)
    elif isinstance(value, dict):
        for key, inner in value.items():
            # These are keyed by data: reasons, column ids, partitions and file names.
            is_data = subject.endswith(("not_copied", "_sizes", "_counts", "_bounds"))
            if is_data or subject.endswith((".partitions", ".inputs")):
                key = "*"
            else:
                found[subject].add(key if inner is None else f"{key}={_json_type(inner)}")
                found[subject].add(key)
            add_keys(found, f"{subject}.{key}", inner)


def _json_type(value) -> str:
    return "number" if type(value) in (int, float) else type(value).__name__
