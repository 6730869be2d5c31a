"""Judge a table by its figures, and name the command that would help."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from compaction_assets.iceberg.maintenance.upkeep import Upkeep
from compaction_assets.lake.history import Streak
from compaction_assets.lake.tables import LakeTable
from compaction_assets.planning.plan import Plan
from compaction_assets.policy.values import as_flag
from compaction_assets.report import Expired, format_count, format_size

# Iceberg Java merges manifests by itself at this count.
_MANY_MANIFESTS = _MANY_SNAPSHOTS = 100
_FAILING_RUNS = 2


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    text: str
    is_problem: bool
    """Otherwise it is advice, and the table counts as healthy all the same."""
    command: str | None = None


@dataclass(frozen=True, slots=True)
class Commands:
    """Spelled for a shell, with the catalog or the settings that the table was found by."""

    catalog: str = "default"
    config: str | None = None
    judged_by: Mapping[str, str] = field(default_factory=dict)
    """The options that were given as flags, which a compaction then needs too."""

    def of(self, verb: str, table: LakeTable, *options: str) -> str:
        words = [verb, *(["--catalog", self.catalog] if self.catalog != "default" else ())]
        words = ["run", "--config", self.config] if self.config else words
        flags = [as_flag(option) for option in options]
        if verb == "compact":
            flags += (f"{as_flag(name)}={value}" for name, value in self.judged_by.items())
        name = ["--", table.name] if table.name.startswith("-") else [table.name]
        return shlex.join(["compaction-assets", *words, *flags, *name])


def of_streak(streak: Streak | None) -> Iterator[Finding]:
    if streak:
        text = f"failed in its last {format_count(streak.runs, 'run')}: {streak.last_error}"
        yield Finding("failing", text, streak.runs >= _FAILING_RUNS)


def of_plan(plan: Plan, table: LakeTable, commands: Commands) -> Iterator[Finding]:
    parts, compact = plan.partitions, commands.of("compact", table)
    if refused := [part for part in parts if part.refused]:
        count = format_count(len(refused), "partition")
        yield Finding("refused", f"{count} refused; in {refused[0].key}, {refused[0].reason}", True)
    if files := sum(len(group.locations) for group in plan.groups if group.tier == "rewrite"):
        yield Finding("files", f"{format_count(files, 'file')} to rewrite", True, compact)
    if deletes := sum(part.delete_files for part in parts if part.is_taken):
        yield Finding("deletes", f"{format_count(deletes, 'delete file')} to apply", True, compact)
    if foreign := sum(part.foreign_files for part in parts):
        text = f"{format_count(foreign, 'file')} in, or with deletes in, ORC or Avro"
        yield Finding("formats", text, True, commands.of("compact", table, "convert_formats"))
    if old := sum(part.files_in_old_specs for part in parts):
        text = f"{format_count(old, 'file')} in old partition specs"
        yield Finding("specs", text, False, commands.of("compact", table, "repartition"))


def of_upkeep(
    upkeep: Upkeep, expirable: Expired, table: LakeTable, commands: Commands
) -> Iterator[Finding]:
    if upkeep.small_manifests >= _MANY_MANIFESTS:
        merge = commands.of("maintain", table, "rewrite_manifests")
        yield Finding("manifests", f"{upkeep.small_manifests:,} small manifests", True, merge)
    if old := len(expirable.snapshot_ids):
        text = f"expiring {format_count(old, 'snapshot')} would free "
        # A table that is expired every day always has some.
        is_neglected = old >= _MANY_SNAPSHOTS and old > upkeep.snapshots / 2
        configured = table.maintenance.resolved()
        is_on = commands.config and configured and configured.expires
        expire = commands.of("maintain", table, *[] if is_on else ["expire"])
        yield Finding("snapshots", text + format_size(expirable.size_bytes), is_neglected, expire)
    if steps := upkeep.stale_statistics:
        text = "its statistics are of an older snapshot"
        yield Finding("statistics", text, False, commands.of("maintain", table, *steps))
