"""Definitions from a YAML file whose keys are the arguments of `compaction_definitions`."""

from pathlib import Path
from typing import Any

import dagster as dg
import yaml

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.orchestration.configuration.yaml_slips import refuse_blanks
from compaction_assets.orchestration.factory import standalone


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
        return standalone(_read(path))
    except InvalidPolicyError as error:
        raise InvalidPolicyError(f"{path}: {error}") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(text := path.read_bytes(), _Loader)
        if not isinstance(content, dict):
            raise InvalidPolicyError("It must hold keys and values, such as `tables: [db.events]`.")
        refuse_blanks(content)
        if "executor" in content:
            # Its config goes to Dagster, which wants numbers and switches as such.
            content["executor"] = yaml.safe_load(text)["executor"]
        return content
    except OSError as error:
        raise InvalidPolicyError(f"{error.strerror}. Check COMPACTION_CONFIG.") from None
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may hold a secret.
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InvalidPolicyError(
            f"Correct the YAML{line}: {error.problem}. If it looks right, look for a tab, a "
            "no-break space or a pasted ``` fence on that line or the one before."
        ) from None
    except yaml.YAMLError:
        raise InvalidPolicyError("This is not plain text. Save it as UTF-8.") from None
