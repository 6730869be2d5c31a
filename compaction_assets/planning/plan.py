"""Turn an inventory into a plan: groups to rewrite, and a reason for every partition left alone."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from msgspec import Raw

from compaction_assets import histogram
from compaction_assets.engine.runs import runs_of
from compaction_assets.engine.sorter import fan_in_limit
from compaction_assets.model import Choice, DeleteFiles, FileGroup, Partition
from compaction_assets.planning import tiny_targets
from compaction_assets.planning.allowance import TOO_SMALL, Allowance, within
from compaction_assets.planning.memory import MemoryPlan, share_budget
from compaction_assets.planning.moves import moving_group, pools
from compaction_assets.planning.pieces import cut
from compaction_assets.planning.rules import Rules
from compaction_assets.policy.resolution import ResolvedPolicy, Setting
from compaction_assets.policy.table_properties import SOURCE
from compaction_assets.report import PartitionReport
from compaction_assets.target import Inventory, Target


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
    """When `quiet_period` or `min_interval` will release it, in seconds since the epoch."""
    refused: bool = False
    """Whether it stays as it is until someone fixes what `reason` names."""
    sizes: histogram.Histogram = field(default=(), repr=False)
    delete_files: int = 0
    files_in_old_specs: int = 0
    files_to_move: int = 0
    """Their file group is listed with the first partition that it takes files from."""
    foreign_files: int = 0
    """Those that are ORC or Avro, or have such deletes."""
    deferred: bool = False
    """Whether a limit on the run leaves some of its work to a later one."""

    @property
    def is_taken(self) -> bool:
        return bool(self.groups or self.files_to_move)

    def as_report(self) -> PartitionReport:
        """Before any work."""
        return PartitionReport(
            key=self.key,
            files_before=self.files,
            bytes_before=self.size_bytes,
            skipped=None if self.is_taken else self.reason,
            refused=self.refused,
            sizes=self.sizes,
            delete_files_before=self.delete_files,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """What a compaction would do. Partitions are sorted by key."""

    table: str
    target_file_bytes: int
    partitions: tuple[PartitionPlan, ...]
    columns: int
    memory: MemoryPlan
    payload: Raw = field(repr=False)
    kind: str = "table"
    base_snapshot_id: int | None = None
    warnings: tuple[str, ...] = ()
    options: dict[str, Setting] = field(default_factory=dict, compare=False)
    """Those that are set, and where."""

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


def make_plan(
    target: Target,
    inventory: Inventory,
    policy: ResolvedPolicy,
    cores: int,
    *,
    held: Container[str],
    now: float,
    workers: int = 1,
) -> Plan:
    """Plan around `held`, the files that staged rewrites are about to replace."""
    rules = Rules.of(policy, inventory.arrangement)
    by_key: dict[str, list[tuple[Partition, Choice]]] = defaultdict(list)
    for partition, choice in zip(
        inventory.partitions, _choose(inventory, policy, rules, held, now), strict=True
    ):
        by_key[partition.key].append((partition, choice))

    # Rows that are ordered or deduplicated together cannot be parted.
    pieces = workers if target.is_atomic and not rules.arrangement else 1
    plans: list[PartitionPlan] = []
    taken: list[Partition] = []
    planned_groups = 0
    moving = (
        (key, f) for key, chosen in sorted(by_key.items()) for _, c in chosen for f in c.moved
    )
    moves = pools(moving, rules.max_group_bytes)
    for key, chosen in sorted(by_key.items()):
        partitions, choices = zip(*chosen, strict=True)
        groups: list[FileGroup] = []
        for partition, choice in chosen:
            if choice.groups or choice.light or choice.moved:
                taken.append(partition)
            for files in (piece for each in choice.groups for piece in cut(each, pieces, rules)):
                size_bytes = sum(file.size_bytes for file in files)
                groups.append(
                    FileGroup(
                        index=planned_groups + len(groups),
                        partition=key,
                        locations=tuple(file.location for file in files),
                        size_bytes=size_bytes,
                        rows=sum(file.rows for file in files),
                        target_file_bytes=tiny_targets.cut_at(size_bytes, choice.cut_bytes),
                        sizes=histogram.of(file.size_bytes for file in files),
                        fingerprint=choice.fingerprint,
                        runs=len(runs_of([file.key_range for file in files]))
                        if policy.strategy == "sort"
                        else 0,
                        payload=inventory.group_payload(partition, files),
                    )
                )
            if choice.light:
                groups.append(_light_group(planned_groups + len(groups), key, choice.light, rules))
        for pool in moves.get(key, ()):
            payload = inventory.group_payload(None, [file for _, file in pool])
            groups.append(moving_group(planned_groups + len(groups), pool, rules, payload))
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
                delete_files=sum(partition.delete_files for partition in partitions),
                files_in_old_specs=sum(len(p.files) for p in partitions if p.is_in_old_spec),
                files_to_move=sum(len(choice.moved) for choice in choices),
                foreign_files=sum(file.is_foreign for file in files),
                deferred=any(choice.is_deferred for choice in choices),
                groups=tuple(groups),
                reason="; ".join(dict.fromkeys(choice.reason for choice in choices)),
                quiet_at=min((c.quiet_at for c in choices if c.quiet_at), default=None),
                refused=policy.enabled and any(partition.refusal for partition in partitions),
            )
        )
    every_group = [group for part in plans for group in part.groups]
    is_stuck = any(part.deferred for part in plans) and not every_group
    every_file = sum(part.files for part in plans)
    memory = share_budget(
        policy,
        cores,
        every_group,
        files=every_file,
        columns=inventory.columns,
        may_expand=inventory.may_expand,
    )
    return Plan(
        table=target.name,
        target_file_bytes=rules.target_bytes,
        partitions=tuple(plans),
        columns=inventory.columns,
        memory=memory,
        payload=inventory.shared_payload(taken),
        kind=target.kind,
        base_snapshot_id=inventory.snapshot_id,
        warnings=(
            *policy.warnings,
            *inventory.warnings,
            *tiny_targets.warnings(rules.target_bytes),
            *[TOO_SMALL] * is_stuck,
        ),
        options=target.default_settings() | policy.settings(),
    )


def _choose(
    inventory: Inventory, policy: ResolvedPolicy, rules: Rules, held: Container[str], now: float
) -> Sequence[Choice]:
    if not policy.enabled:
        return [Choice(why_paused(policy.sources["enabled"]))] * len(inventory.partitions)
    choices = inventory.choose(held, now)
    if policy.min_interval and inventory.compacted_at:
        due_at = inventory.compacted_at + policy.min_interval.total_seconds()
        if due_at > now:
            early = Choice("compacted within min_interval", quiet_at=due_at)
            return [early if c.groups or c.light or c.moved else c for c in choices]
    if allowance := Allowance.of(policy):
        return within(allowance, choices, rules, policy)
    return choices


def why_paused(source: str) -> str:
    return f"paused by {'the table property compaction.enabled' if source == SOURCE else source}"


def _light_group(index: int, key: str, deletes: DeleteFiles, rules: Rules) -> FileGroup:
    return FileGroup(
        index=index,
        partition=key,
        locations=deletes.locations,
        size_bytes=deletes.size_bytes,
        rows=deletes.rows,
        target_file_bytes=rules.target_bytes,
        fingerprint="",
        payload=deletes.payload,
        tier="light",
    )
