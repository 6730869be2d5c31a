"""Definitions from a YAML file whose keys are the arguments of `compaction_definitions`."""

import difflib
import inspect
from pathlib import Path
from typing import Any

import dagster as dg
import yaml

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.orchestration.factory import compaction_definitions


class _Loader(yaml.SafeLoader):
    """Keeps scalars as text, so that `no` stays a name and `0123` a password; refuses doubles."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.tag.endswith(":null"):
                raise yaml.MarkedYAMLError(
                    problem="a key must be text", problem_mark=key.start_mark
                )
            if key.value in seen:
                problem = f"{key.value!r} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return node


def definitions_from_file(path: Path) -> dg.Definitions:
    try:
        return compaction_definitions(**_arguments(_read(path)))
    except InvalidPolicyError as error:
        raise InvalidPolicyError(f"{path}: {error}") from None


def _read(path: Path) -> object:
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InvalidPolicyError(f"{error.strerror}. Check COMPACTION_CONFIG.") from None
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may hold a secret.
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidPolicyError(
            f"Correct the YAML{line}: {error.problem}. If it looks right, look for a tab or a "
            "no-break space on that line or the one before."
        ) from None
    except yaml.YAMLError:
        raise InvalidPolicyError("This is not plain text. Save it as UTF-8.") from None


def _arguments(content: object) -> dict[str, Any]:
    known = list(inspect.signature(compaction_definitions).parameters)
    if not isinstance(content, dict):
        raise InvalidPolicyError("It must hold keys and values, such as `tables: [db.events]`.")
    for key in content:
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The keys are {', '.join(known)}."
            raise InvalidPolicyError(f"There is no key {key!r}. {hint}")
    return {"tables": ()} | {key: value for key, value in content.items() if value is not None}
