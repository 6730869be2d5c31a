"""Check all that a run was told before it does any work, and tell a step what the others got."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import dagster as dg

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.orchestration import run_config
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.names import op_name
from compaction_assets.orchestration.run_config import Entry
from compaction_assets.orchestration.specs import AssetTable
from compaction_assets.policy import Policy
from compaction_assets.policy.resolution import THIS_RUN

# A commit finds the rewrite by these, so it takes them from the plan.
_FINDING = ("branch", "staging_location", "name_pattern", "assume_plain", "enabled")
_COMMITTING = (*_FINDING, "keep_originals", "originals_location")
_NEAREST_KEYS = 3


class Orders:
    """A step's entries, with the lake as it knows their tables."""

    def __init__(
        self, context: dg.OpExecutionContext, lake: Location, entries: Sequence[Entry]
    ) -> None:
        self._context, self.is_shared = context, len(entries) > 1
        self.lake = lake.knowing(names := [entry["table"] for entry in entries])
        if len(set(names)) < len(names):
            raise InvalidPolicyError("A table is given twice. Remove it from more_tables.")
        gone = set(names) - self.lake.tables.keys() if run_config.is_unattended(context) else ()
        for name in gone:
            context.log.warning(f"{name} was dropped or renamed, so it is passed over.")
        self.entries = [(self.lake.table(e["table"]), e) for e in entries if e["table"] not in gone]
        self._ops: Any = context.run.run_config.get("ops") or {}
        self._is_job = lake.role_of(context.run) is not None
        self._given = {
            op: {str(each.get("table")): each for each in run_config.entries(self._config(op))}
            for op in ("plan", "commit")
        }

    def check(self) -> None:
        """Also the config of later steps, and of the run's other assets."""
        tables = [table for table, _ in self.entries]
        if self._is_job and self._ops.get("plan") and self._ops.get("commit"):
            planned, committed = (sorted(self._given[op]) for op in ("plan", "commit"))
            if planned != committed:
                raise InvalidPolicyError(
                    f"The step plan is given {', '.join(planned)}, but the step commit "
                    f"{', '.join(committed)}. Give both the same."
                )
        elif not self._is_job and self._ops:
            tables = [table for table in self.lake.tables.values() if table.has_assets]
        for table in tables:
            try:
                for options in (self.for_plan(table), self.for_commit(table)):
                    given = table.policy.under(options, THIS_RUN).options
                    given.refuse_options_of("table" if table.path else "directory")
                steps = self._config(op_name(table.maintained)).get("maintenance")
                table.maintenance.under(steps or {}, is_firm=True)
            except InvalidPolicyError as error:
                raise InvalidPolicyError(f"{table.name}: {error} Nothing was done.") from None

    def for_plan(self, table: AssetTable) -> Mapping[str, Any]:
        return self._policy("plan", table, table.rewritten)

    def for_commit(self, table: AssetTable) -> dict[str, Any]:
        planned, own = self.for_plan(table), self._policy("commit", table, table.compacted)
        inherited = {name: planned[name] for name in _COMMITTING if name in planned}
        if self.plans(table):
            used, told = (table.policy.under(each, THIS_RUN).options for each in (planned, own))
            for name in own.keys() & _FINDING:
                if getattr(used, name) != getattr(told, name):
                    raise InvalidPolicyError(
                        f"{name} differs between the rewrite and its commit. Give it to the "
                        "rewrite alone, from which the commit takes it."
                    )
        return inherited | dict(own)

    def ignored_by_commit(self, table: AssetTable) -> list[str]:
        planned, own = self.for_plan(table), self._policy("commit", table, table.compacted)
        return [
            name
            for name in Policy.model_fields
            if name in own and name not in _COMMITTING and own[name] != planned.get(name)
        ]

    def plans(self, table: AssetTable) -> bool:
        if self._is_job:
            return self._context.job_name != self.lake.name_for("commit")
        return self._context.job_def.has_node_named(op_name(table.rewritten))

    def commits(self, table: AssetTable) -> bool:
        if self._is_job:
            return self._context.job_name != self.lake.name_for("rewrite")
        return self._context.job_def.has_node_named(op_name(table.compacted))

    def _policy(self, op: str, table: AssetTable, key: dg.AssetKey) -> Mapping[str, Any]:
        config = self._given[op].get(table.name, {}) if self._is_job else self._config(op_name(key))
        return config.get("policy") or {}

    def _config(self, op: str) -> Any:
        return (self._ops.get(op) or {}).get("config") or {}


def no_such_partition(table: AssetTable, key: str, known: Sequence[str], *, where: bool) -> str:
    # A value without its field's name is the likeliest slip, and the least like the whole key.
    holding = [each for each in known if key and f"={key}/" in f"{each}/"]
    nearest = holding[:_NEAREST_KEYS] or get_close_matches(key, known, _NEAREST_KEYS, cutoff=0)
    hint = f"The nearest keys are: {', '.join(nearest)}." if nearest else "It has none."
    within = " that `where` selects" if where else ""
    return f"{table.name} has no partition {key!r}{within}. {hint} Nothing was done."
