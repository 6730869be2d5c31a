"""A lake as Dagster's definitions know it: each table with the keys and the group of its assets."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import dagster as dg

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.lake.config import PLACEHOLDER
from compaction_assets.lake.tables import Lake, LakeTable
from compaction_assets.orchestration.names import key_part, node_name

_GROUP = "compaction"


@dataclass(frozen=True, kw_only=True)
class AssetTable(LakeTable):
    key: dg.AssetKey
    """What the keys of its assets begin with."""
    group: str
    deps: tuple[dg.AssetKey, ...]
    partitions_name: str

    @property
    def rewritten(self) -> dg.AssetKey:
        return dg.AssetKey([*self.key.path, "rewritten"])

    @property
    def compacted(self) -> dg.AssetKey:
        return dg.AssetKey([*self.key.path, "compacted"])

    @property
    def maintained(self) -> dg.AssetKey:
        return dg.AssetKey([*self.key.path, "maintained"])


class Location(Lake[AssetTable]):
    """Ops hold this in a closure. As a resource, its properties would be shown in the UI."""

    @classmethod
    def of(cls, lake: Lake[LakeTable], prefix: Sequence[str]) -> "Location":
        tables = {name: _placed(table, lake.catalog, prefix) for name, table in lake.tables.items()}
        names_by_key: dict[dg.AssetKey, str] = {}
        for name, table in tables.items():
            if (first := names_by_key.setdefault(table.key, name)) != name:
                raise InvalidPolicyError(
                    f"assets: key gives {first} and {name} the same key, "
                    f"{table.key.to_user_string()}. Put {{namespace}} and {{table}} in it."
                )
        return cls(
            catalog=lake.catalog, properties=lake.properties, tables=tables, window=lake.window
        )

    def name_for(self, role: str) -> str:
        # The role comes first, because the UI's lists cut off the end of a name.
        return node_name(role, self.catalog, "compaction")

    @contextmanager
    def failing_cleanly(self) -> Iterator[None]:
        """Dagster stores an error's causes too, and other libraries put credentials in those."""
        try:
            yield
        except Exception as error:
            raise dg.Failure(self.explain(error)) from None


def _placed(table: LakeTable, catalog: str, prefix: Sequence[str]) -> AssetTable:
    identifier, templates = table.identifier, table.assets
    key = _parts(templates.get("key", "{namespace}/{table}"), identifier)
    deps = (dg.AssetKey(_parts(dep, identifier)) for dep in templates.get("deps", ()))
    return AssetTable(
        **vars(table),
        key=dg.AssetKey([key_part(part) for part in (*prefix, *key)]),
        group=_filled(templates.get("group_name", ""), identifier, node_name) or _GROUP,
        deps=tuple(dict.fromkeys(deps)),
        partitions_name=node_name("compaction", catalog, *identifier),
    )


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
    return re.sub(PLACEHOLDER, lambda field: join(*names[field[1]]), template)
