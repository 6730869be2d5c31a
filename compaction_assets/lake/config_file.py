"""Read settings from YAML, and refuse what would silently widen what is rewritten or erased."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.lake.tables import FROM_ENVIRONMENT

_NARROWING = ("where", "name_pattern", "staging_location")


class _Loader(yaml.SafeLoader):
    """Keeps scalars as text, so that `no` stays a name and `0123` a password."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def read_config(path: Path) -> dict[str, Any]:
    try:
        for node in yaml.compose_all(text := path.read_bytes(), _Loader):
            _refuse_repeats(node)
        documents = list(yaml.load_all(text, _Loader))
        if components := list(filter(_is_component, documents)):
            return _attributes_of(components)
        content = yaml.load(text, _Loader)
        if not isinstance(content, dict):
            raise InvalidPolicyError("It must hold keys and values, such as `tables: [db.events]`.")
        refuse_blanks(content)
        if "executor" in content:
            # Its config goes to Dagster, which wants numbers and switches as such.
            content["executor"] = yaml.safe_load(text)["executor"]
        return content
    except OSError as error:
        raise InvalidPolicyError(
            f"{error.strerror}. Check --config or COMPACTION_CONFIG."
        ) from None
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may hold a secret.
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = re.sub(r"(?<=alias |e tag )'.*'", "of that name", error.problem or "")
        raise InvalidPolicyError(
            f"Correct the YAML{line}: {problem}. Put quotes around a value that begins with * or "
            "!. If it looks right, look for a tab, a no-break space or a pasted ``` fence on that "
            "line or the one before."
        ) from None
    except yaml.YAMLError:
        raise InvalidPolicyError("This is not plain text. Save it as UTF-8.") from None


def _is_component(document: object) -> bool:
    return isinstance(document, dict) and str(document.get("type")).endswith("CompactionComponent")


def _attributes_of(components: list[dict[str, Any]]) -> dict[str, Any]:
    """A `defs.yaml` serves too, less what only a `dg` project can use."""
    if len(components) > 1 or not isinstance(given := components[0].get("attributes"), dict):
        raise InvalidPolicyError("It must hold one CompactionComponent, with its attributes.")
    settings = {
        key: _filled(value, key)
        for key, value in given.items()
        if key not in ("defs_state", "executor", "assets", "key_prefix", "translation")
    }
    refuse_blanks(settings)
    return settings


def _filled(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return {_filled(name, key): _filled(inner, key) for name, inner in value.items()}
    if isinstance(value, list):
        return [_filled(inner, key) for inner in value]
    if not isinstance(value, str) or (
        key == "catalog_properties" and FROM_ENVIRONMENT.fullmatch(value)
    ):
        return value
    if re.search(r"\{[{%]", FROM_ENVIRONMENT.sub("", value)):
        raise InvalidPolicyError(f"{key} has a template that only Dagster fills. Use env.NAME.")
    for name in FROM_ENVIRONMENT.findall(value):
        if not os.environ.get(name):
            raise InvalidPolicyError(f"{key} needs the environment variable {name}. Set it.")
    return FROM_ENVIRONMENT.sub(lambda variable: os.environ[variable[1]], value)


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


def _refuse_repeats(node: yaml.Node | None) -> None:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeats(item)
    elif isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.tag.endswith(":null"):
                raise InvalidPolicyError(
                    f"The key on line {key.start_mark.line + 1} must be text. Put quotes around "
                    "any {{ template }}."
                )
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
