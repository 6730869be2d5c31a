"""Turn an inventory into a plan: groups to rewrite, and a reason for every partition left alone."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace

from msgspec import Raw

from compaction_assets import histogram
from compaction_assets.engine.runs import runs_of
from compaction_assets.engine.sorter import fan_in_limit
from compaction_assets.model import FileGroup, InputFile, Kind, Partition
from compaction_assets.planning import batching, tiny_targets
from compaction_assets.planning.clustering import badly_clustered
from compaction_assets.planning.fingerprints import has_settled, mark_for
from compaction_assets.planning.memory import Machine, MemoryPlan, share_budget
from compaction_assets.planning.selection import Rules, choose_groups, why_no_group
from compaction_assets.policy import Policy
from compaction_assets.report import PartitionReport
from compaction_assets.target import Inventory

_DEFAULT_MAX_GROUP_BYTES = 100 * 2**30
_SETTLED = "unchanged since it was compacted"
_NOT_QUIET = "written to within quiet_period"


@dataclass(frozen=True, slots=True, kw_only=True)
class PartitionPlan:
    key: str
    files: int
    small_files: int
    size_bytes: int
    rows: int
    groups: tuple[FileGroup, ...]
    reason: str
    """Why it is taken, or why not."""
    quiet_at: float | None = None
    """When `quiet_period` will release it, in seconds since the epoch."""
    refused: bool = False
    """Whether it stays as it is until someone mends what `reason` names."""
    sizes: histogram.Histogram = field(default=(), repr=False)

    def as_report(self) -> PartitionReport:
        """Before any work."""
        return PartitionReport(
            key=self.key,
            files_before=self.files,
            bytes_before=self.size_bytes,
            skipped=None if self.groups else self.reason,
            refused=self.refused,
            sizes=self.sizes,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """What a compaction would do. Partitions are sorted by key."""

    table: str
    target_file_bytes: int
    partitions: tuple[PartitionPlan, ...]
    columns: int
    memory: MemoryPlan
    notes: Raw = field(repr=False)
    kind: Kind = "table"
    warnings: tuple[str, ...] = ()

    @property
    def groups(self) -> list[FileGroup]:
        return [group for partition in self.partitions for group in partition.groups]

    @property
    def runs(self) -> int:
        return sum(group.runs for group in self.groups)

    @property
    def peak_fan_in(self) -> int:
        most = max((group.runs for group in self.groups), default=0)
        return min(most, fan_in_limit(self.memory.limits, self.columns))


@dataclass(frozen=True, slots=True)
class _Choice:
    reason: str
    groups: Sequence[Sequence[InputFile]] = ()
    mark: str = ""
    quiet_at: float | None = None


def make_plan(
    table: str,
    inventory: Inventory,
    policy: Policy,
    machine: Machine,
    *,
    held: Container[str],
    now: float,
) -> Plan:
    """Plan around `held`, the files that staged rewrites are about to replace."""
    if inventory.kind == "directory":
        rules = batching.rules_for(policy, inventory.target_file_bytes, inventory.arrangement)
        choose, split_bytes = _choose_batches, batching.split_bytes(rules, policy)
    else:
        target_bytes = policy.target_file_size or inventory.target_file_bytes
        rules = Rules(
            target_bytes=target_bytes,
            max_cut_bytes=tiny_targets.max_cut_bytes(target_bytes),
            max_group_bytes=policy.max_group_size or _DEFAULT_MAX_GROUP_BYTES,
            min_input_files=policy.min_input_files,
            rewrite_all=policy.rewrite_all,
            delete_file_threshold=policy.delete_file_threshold,
            arrangement=inventory.arrangement,
        )
        choose, split_bytes = _choose, rules.target_bytes
    by_key: dict[str, list[Partition]] = defaultdict(list)
    for partition in inventory.partitions:
        by_key[partition.key].append(partition)

    plans: list[PartitionPlan] = []
    taken: list[Partition] = []
    planned_groups = 0
    for key, partitions in sorted(by_key.items()):
        choices = [
            _Choice(part.refusal) if part.refusal else choose(part.files, rules, held, policy, now)
            for part in partitions
        ]
        groups: list[FileGroup] = []
        for partition, choice in zip(partitions, choices, strict=True):
            if choice.groups:
                taken.append(partition)
            for files in choice.groups:
                size_bytes = sum(file.size_bytes for file in files)
                groups.append(
                    FileGroup(
                        index=planned_groups + len(groups),
                        partition=key,
                        locations=tuple(file.location for file in files),
                        size_bytes=size_bytes,
                        rows=sum(file.rows for file in files),
                        target_file_bytes=tiny_targets.cut_at(size_bytes, split_bytes),
                        sizes=histogram.of(file.size_bytes for file in files),
                        mark=choice.mark,
                        runs=len(runs_of([file.key_range for file in files]))
                        if policy.strategy == "sort"
                        else 0,
                        notes=inventory.group_notes(partition, files),
                    )
                )
        planned_groups += len(groups)
        files = [file for partition in partitions for file in partition.files]
        plans.append(
            PartitionPlan(
                key=key,
                files=len(files),
                small_files=sum(map(rules.is_small, files)),
                size_bytes=sum(file.size_bytes for file in files),
                rows=sum(file.rows for file in files),
                sizes=histogram.of(file.size_bytes for file in files),
                groups=tuple(groups),
                reason="; ".join(dict.fromkeys(choice.reason for choice in choices)),
                quiet_at=min((c.quiet_at for c in choices if c.quiet_at), default=None),
                refused=any(partition.refusal for partition in partitions),
            )
        )
    every_group = [group for part in plans for group in part.groups]
    every_file = sum(part.files for part in plans)
    memory = share_budget(policy, machine, every_group, files=every_file, columns=inventory.columns)
    return Plan(
        table=table,
        target_file_bytes=rules.target_bytes,
        partitions=tuple(plans),
        columns=inventory.columns,
        memory=memory,
        notes=inventory.shared_notes(taken),
        kind=inventory.kind,
        warnings=(*inventory.warnings, *tiny_targets.warnings(rules.target_bytes)),
    )


def _choose(
    files: Sequence[InputFile], rules: Rules, held: Container[str], policy: Policy, now: float
) -> _Choice:
    refusals = list(dict.fromkeys(file.refusal for file in files if file.refusal))
    usable = [file for file in files if not file.refusal]
    free = [file for file in usable if file.location not in held]
    if len(free) < len(usable):
        refusals.append(f"a staged rewrite holds {len(usable) - len(free)} of its files")

    def because(reason: str) -> str:
        return "; ".join([reason, *refusals] if free else refusals)

    if policy.strategy != "binpack":
        well_sized = [file for file in free if not rules.is_candidate(file)]
        rules = replace(rules, badly_clustered=badly_clustered(well_sized, rules, policy))
    if policy.deduplicate_by and refusals:
        return _Choice("; ".join(["deduplication needs all of its files", *refusals]))
    candidates = free if policy.deduplicate_by else list(filter(rules.is_candidate, free))
    groups = [free] if policy.deduplicate_by else choose_groups(candidates, rules)
    if not groups:
        return _Choice(because(why_no_group(candidates, rules)))
    # Where order matters, outputs can make candidates of their neighbours.
    watched = free if rules.arrangement else candidates
    burdened = sum(map(rules.is_burdened, candidates))
    if not (rules.rewrite_all or burdened) and has_settled(watched, rules):
        return _Choice(because(_SETTLED))
    if quiet_at := _quiet_at(files, policy, now):
        return _Choice(because(_NOT_QUIET), quiet_at=quiet_at)

    chosen = {file.location for group in groups for file in group}
    mark = mark_for((file for file in watched if file.location not in chosen), rules)
    return _Choice(because(_cause(len(chosen), burdened, rules, policy)), groups, mark)


def _choose_batches(
    files: Sequence[InputFile], rules: Rules, held: Container[str], policy: Policy, now: float
) -> _Choice:
    usable = [file for file in files if not file.refusal]
    if any(file.location in held for file in usable):
        return _Choice("a staged rewrite holds its files")
    if not usable:
        return _Choice("none of its files can be used")
    batches, reason = batching.choose_batches(usable, rules, policy)
    if not batches:
        return _Choice(reason)
    if not rules.rewrite_all and has_settled(usable, rules):
        return _Choice(_SETTLED)
    if quiet_at := _quiet_at(files, policy, now):
        return _Choice(_NOT_QUIET, quiet_at=quiet_at)
    chosen = {file.location for batch in batches for file in batch}
    return _Choice(
        reason, batches, mark_for((f for f in usable if f.location not in chosen), rules)
    )


def _quiet_at(files: Sequence[InputFile], policy: Policy, now: float) -> float | None:
    """When `quiet_period` ends, if it has not."""
    seconds = policy.quiet_period.total_seconds() if policy.quiet_period else 0.0
    ends_at = max(file.written_at for file in files) + seconds
    return ends_at if seconds and ends_at > now else None


def _cause(chosen: int, burdened: int, rules: Rules, policy: Policy) -> str:
    if rules.rewrite_all or policy.deduplicate_by:
        return "rewrite_all is set" if rules.rewrite_all else "it may hold duplicates"
    causes = {
        "badly sized": chosen - burdened - len(rules.badly_clustered),
        "burdened by deletes": burdened,
        "overlapping too deeply": len(rules.badly_clustered),
    }
    found = (f"{n} {'file is' if n == 1 else 'files are'} {so}" for so, n in causes.items() if n)
    return " and ".join(found)
