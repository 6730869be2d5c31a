"""Where a table's assets stand in the user's graph: their key, their group, what they follow."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import dagster as dg

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.orchestration.configuration.attributes import refuse_unknown_keys
from compaction_assets.orchestration.configuration.selection import as_list
from compaction_assets.orchestration.names import key_part, node_name

_FIELD = re.compile(r"\{(namespace|table)\}")
_KEY = r"[^/{}]+(/[^/{}]+)*"
_GROUP = "compaction"


@dataclass(frozen=True, slots=True)
class Placement:
    """Templates, in which `{namespace}` and `{table}` stand for the parts of a table's name."""

    key: str = "{namespace}/{table}"
    group_name: str = _GROUP
    deps: Sequence[str] = ()

    def changed(self, given: object, under: str) -> "Placement":
        if given is None:
            return self
        if not isinstance(given, Mapping):
            raise InvalidPolicyError(f"{under} must hold keys, as in {{group_name: lake}}.")
        refuse_unknown_keys(given, Placement.__slots__, under)
        new = replace(self, **{key: value for key, value in given.items() if value is not None})
        deps = [
            dep.to_user_string() if isinstance(dep, dg.AssetKey) else dep
            for dep in as_list(new.deps)
        ]
        for name, text in (("key", new.key), *(("deps", dep) for dep in deps)):
            if not isinstance(text, str) or not re.fullmatch(_KEY, _FIELD.sub("x", text)):
                raise InvalidPolicyError(
                    f"{under}: {name} cannot be {text!r}: give an asset key in quotes, as in "
                    "'lake/{namespace}/{table}'. There are no other placeholders."
                )
        group = new.group_name
        if not isinstance(group, str) or not re.fullmatch(r"(?a)\w+", _FIELD.sub("x", group)):
            raise InvalidPolicyError(
                f"{under}: group_name cannot be {group!r}: use letters, digits, _, and in quotes "
                "{namespace} or {table}."
            )
        return replace(new, deps=deps)

    def key_of(self, prefix: Sequence[str], identifier: Sequence[str]) -> dg.AssetKey:
        return dg.AssetKey([key_part(part) for part in (*prefix, *_parts(self.key, identifier))])

    def group_of(self, identifier: Sequence[str]) -> str:
        return _filled(self.group_name, identifier, node_name) or _GROUP

    def deps_of(self, identifier: Sequence[str]) -> tuple[dg.AssetKey, ...]:
        return tuple(dict.fromkeys(dg.AssetKey(_parts(dep, identifier)) for dep in self.deps))


def _parts(template: str, identifier: Sequence[str]) -> list[str]:
    parts: list[str] = []
    for part in template.split("/"):
        if part == "{namespace}":
            parts += identifier[:-1]
        else:
            parts.append(_filled(part, identifier, lambda *names: "_".join(names)))
    # A directory has no namespace.
    return parts or list(identifier)


def _filled(template: str, identifier: Sequence[str], join: Callable[..., str]) -> str:
    names = {"namespace": identifier[:-1], "table": identifier[-1:]}
    return _FIELD.sub(lambda field: join(*names[field[1]]), template)
