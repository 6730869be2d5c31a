"""What Dagster is told of each asset, and the hook through which users change that."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import dagster as dg

from compaction_assets.lake.config import PLACEHOLDER, LakeConfig
from compaction_assets.lake.tables import LakeTable
from compaction_assets.orchestration.names import as_markdown, key_part, node_name

_GROUP = "compaction"

Role = Literal["rewritten", "compacted", "maintained", "health"]


@dataclass(frozen=True, kw_only=True)
class CompactionAssetData:
    """One asset, as `get_asset_spec` and a `translation` see it."""

    spec: dg.AssetSpec
    """As the settings make it."""
    role: Role
    catalog: str
    namespace: str = ""
    """With dots between its levels. Empty for a directory, and for `health`."""
    table: str = ""
    """Without its namespace, or a directory's name. Empty for `health`."""


Translation = Callable[[CompactionAssetData], dg.AssetSpec]


def untranslated(data: CompactionAssetData) -> dg.AssetSpec:
    return data.spec


@dataclass(frozen=True, kw_only=True)
class AssetTable(LakeTable):
    """Its specs are made on first use, since most processes need those of few tables."""

    config: LakeConfig = field(repr=False, compare=False)
    translate: Translation = field(repr=False, compare=False)

    @property
    def has_assets(self) -> bool:
        return bool(self.assets.get("enabled", True))

    @cached_property
    def partitions_name(self) -> str:
        return node_name("compaction", self.config.catalog, *self.identifier)

    @property
    def rewritten(self) -> dg.AssetKey:
        return self.rewritten_spec.key

    @property
    def compacted(self) -> dg.AssetKey:
        return self.compacted_spec.key

    @property
    def maintained(self) -> dg.AssetKey:
        return self.maintained_spec.key

    @cached_property
    def rewritten_spec(self) -> dg.AssetSpec:
        deps = (dg.AssetKey(self._parts(dep)) for dep in self.assets.get("deps", ()))
        return self._spec(
            "rewritten",
            f"New files for {as_markdown(self.name)}, staged and not yet committed.",
            deps=list(dict.fromkeys(deps)),
        )

    @cached_property
    def compacted_spec(self) -> dg.AssetSpec:
        about = f"{as_markdown(self.name)} with its staged files committed."
        return self._spec("compacted", about, after=self.rewritten)

    @cached_property
    def maintained_spec(self) -> dg.AssetSpec:
        about = f"{as_markdown(self.name)} with its unused space given back."
        return self._spec("maintained", about, after=self.compacted)

    @cached_property
    def _key(self) -> list[str]:
        own = self._parts(self.assets.get("key", "{namespace}/{table}"))
        return [key_part(part) for part in (*self.config.key_prefix, *own)]

    def _spec(
        self,
        role: Role,
        description: str,
        deps: Sequence[dg.AssetKey] = (),
        after: dg.AssetKey | None = None,
    ) -> dg.AssetSpec:
        catalog, partitions = self.config.catalog, None
        if role != "maintained":
            partitions = dg.DynamicPartitionsDefinition(name=self.partitions_name)
        default = dg.AssetSpec(
            [*self._key, role],
            deps=[after] if after else deps,
            description=description,
            group_name=self._filled(self.assets.get("group_name", ""), node_name) or _GROUP,
            kinds={"parquet" if self.path else "iceberg"} if after else None,
            owners=self.assets.get("owners"),
            tags=self.assets.get("tags"),
            metadata={"dagster/uri": self.path}
            if self.path
            else {"dagster/table_name": f"{catalog}.{self.name}"},
            partitions_def=partitions,
        )
        *namespace, table = self.identifier
        spec = self.translate(
            CompactionAssetData(
                spec=default, role=role, catalog=catalog, namespace=".".join(namespace), table=table
            )
        )
        if spec is default and not deps:
            return spec
        # Another asset's partitions say nothing about the table's.
        every = dg.AllPartitionMapping()
        others = (dep for dep in spec.deps if dep.asset_key != after)
        upstream: list[Any] = [
            dg.AssetDep(dep.asset_key, partition_mapping=dep.partition_mapping or every)
            for dep in others
        ]
        # The steps depend on these two, so no translation can take them away.
        return spec.replace_attributes(
            deps=[after, *upstream] if after else upstream, partitions_def=partitions
        )

    def _parts(self, template: str) -> list[str]:
        parts: list[str] = []
        for part in template.split("/"):
            if part == "{namespace}":
                parts += self.identifier[:-1]
            else:
                parts.append(self._filled(part, lambda *names: "_".join(names)))
        # A directory has no namespace.
        return parts or list(self.identifier)

    def _filled(self, template: str, join: Callable[..., str]) -> str:
        names = {"namespace": self.identifier[:-1], "table": self.identifier[-1:]}
        return re.sub(PLACEHOLDER, lambda field: join(*names[field[1]]), template)


def health_spec(config: LakeConfig, translate: Translation) -> dg.AssetSpec:
    key = (*config.key_prefix, _GROUP, config.catalog, *filter(None, [config.name]), "health")
    spec = dg.AssetSpec(
        [key_part(part) for part in key],
        description=f"The tables of {as_markdown(config.name or config.catalog)}, worst first, "
        "and what compaction has saved.",
        group_name=_GROUP,
        owners=config.assets.owners if config.assets else None,
        tags=config.assets.tags if config.assets else None,
    )
    data = CompactionAssetData(spec=spec, role="health", catalog=config.catalog)
    return translate(data).replace_attributes(partitions_def=None)
