"""A lake as Dagster knows it: the tables that were listed at loading, and those there are now."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import dagster as dg
from pyiceberg.typedef import Identifier

from compaction_assets.errors import CompactionError
from compaction_assets.lake.config import LakeConfig
from compaction_assets.lake.scope import Scope, protected_names
from compaction_assets.lake.tables import Connect, Lake, LakeTable
from compaction_assets.orchestration.names import node_name
from compaction_assets.orchestration.specs import AssetTable, Translation, health_spec
from compaction_assets.pipeline.driver import Compaction
from compaction_assets.policy import Policy
from compaction_assets.policy.resolution import LayeredPolicy
from compaction_assets.staging.records import StagingArea

# A listing that is slow is used again, so that the sensors spend a twentieth of their time on it.
_SLOW_LISTING_SECONDS, _REUSE_FACTOR, _LONGEST_REUSE_SECONDS = 1, 20, 300


@dataclass(frozen=True, kw_only=True)
class Location(Lake[AssetTable]):
    """Ops hold this in a closure. As a resource, its properties would be shown in the UI."""

    config: LakeConfig = field(repr=False)
    translate: Translation = field(repr=False)
    loaded: frozenset[Identifier] = field(default=frozenset(), repr=False)
    """What the patterns matched at loading."""
    unlisted: Mapping[str, str] = field(default_factory=dict)
    """Why, for each pattern whose tables could not be listed."""
    _listings: dict[float, "Location"] = field(default_factory=dict, repr=False, compare=False)
    """The latest, by the time until which it serves."""

    @classmethod
    def of(cls, lake: Lake[LakeTable], config: LakeConfig, translate: Translation) -> "Location":
        tables = {
            name: AssetTable(**vars(table), config=config, translate=translate)
            for name, table in lake.tables.items()
        }
        given: dict[str, Any] = vars(lake) | {"tables": tables}
        return cls(**given, config=config, translate=translate)

    @cached_property
    def health_spec(self) -> dg.AssetSpec:
        return health_spec(self.config, self.translate)

    @cached_property
    def shared(self) -> Policy:
        """The options of the whole lake, whose limits hold for all tables of a tick together."""
        return LayeredPolicy().under(self.config.policy, "policy").options

    @property
    def has_patterns(self) -> bool:
        return any(entry.pattern.is_wild for entry in self.config.tables)

    def current(self) -> "Location":
        """With the tables that the patterns match now."""
        if not self.has_patterns:
            return self
        started = time.monotonic()
        for until, known in self._listings.copy().items():
            if started < until:
                return known
        scope = Scope.of_config(self.config, self.loaded)
        now = replace(self.of(scope.lake, self.config, self.translate), unlisted=scope.unlisted)
        self._listings.clear()
        if (seconds := time.monotonic() - started) > _SLOW_LISTING_SECONDS:
            self._listings[started + min(seconds * _REUSE_FACTOR, _LONGEST_REUSE_SECONDS)] = now
        return now

    def knowing(self, names: list[str]) -> "Location":
        """For a step. The catalog is asked only if a table is new, or may be a renamed one."""
        if self.tables.keys() >= set(names) and not protected_names(self.config):
            return self
        self._listings.clear()
        now = self.current()
        if now.unlisted and not now.tables.keys() >= set(names):
            raise CompactionError(" ".join(now.unlisted.values()))
        return now

    def open(
        self,
        table: LakeTable,
        options: Mapping[str, Any] | None = None,
        connect: Connect | None = None,
    ) -> Compaction:
        """Steps are processes of their own, so they cannot stage in memory."""
        compaction = super().open(table, options, connect)
        compaction.staging = StagingArea(compaction.target)
        return compaction

    def name_for(self, role: str) -> str:
        # The role comes first, because the UI's lists cut off the end of a name.
        return node_name(role, self.catalog, *filter(None, [self.config.name]), "compaction")

    def role_of(self, run: dg.DagsterRun) -> str | None:
        """If it is a run of one of the jobs that work on tables."""
        roles = ("rewrite", "commit", "backfill", "maintain")
        return next((role for role in roles if self.name_for(role) == run.job_name), None)

    @property
    def id(self) -> str:
        return self.name_for("lake")

    @contextmanager
    def failing_cleanly(self) -> Iterator[None]:
        """Dagster stores an error's causes too, and other libraries put credentials in those."""
        try:
            yield
        except Exception as error:
            raise dg.Failure(self.explain(error)) from None
