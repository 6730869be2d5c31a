"""Plan each table of a run, and hand its file groups to the rewrite steps."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import dagster as dg
from msgspec.structs import replace

from compaction_assets.lake.results import TableRun
from compaction_assets.model import FileGroup, Owner
from compaction_assets.orchestration import compat, run_config
from compaction_assets.orchestration.display import metadata
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.run_config import Entry
from compaction_assets.orchestration.specs import AssetTable
from compaction_assets.orchestration.steps import ended_runs, outcomes, packing
from compaction_assets.orchestration.steps.orders import Orders, no_such_partition
from compaction_assets.orchestration.steps.progress import signs_of_life
from compaction_assets.orchestration.steps.rewrite_step import hand_on
from compaction_assets.orchestration.steps.stage_step import MAX_DESCRIBED_PARTITIONS
from compaction_assets.orchestration.steps.step_values import (
    LeftAlone,
    Planned,
    PlannedTable,
    Portion,
    Task,
)
from compaction_assets.pipeline.driver import Compaction
from compaction_assets.planning.plan import Plan
from compaction_assets.staging import intents

TO_RESUME = "to_resume"
"""Marks what an asset run was asked for, in the words of the job that could do the same."""

# The rest of a rewrite's lifetime is for its last groups and its commit.
_BEGINNING_SECONDS = intents.LIFETIME_SECONDS * 5 / 6


@dataclass
class _Handout:
    """The steps of a run, as they fill up. Nothing else is kept of a table's plan."""

    is_local: bool
    portions: list[tuple[Portion, float]] = field(default_factory=list)
    most_steps: float = math.inf
    fewest_steps: int = 1

    def tasks(self, deadline: float | None) -> list[Task]:
        seconds = sum(seconds for _, seconds in self.portions)
        wanted = max(self.fewest_steps, packing.steps_worth(seconds, is_local=self.is_local))
        lots = packing.spread(self.portions, int(min(wanted, self.most_steps)), lambda p: p[1])
        return [
            Task(
                portions=[portion for portion, _ in lot],
                steps=len(lots),
                shares_machine=self.is_local,
                deadline=deadline,
            )
            for lot in lots
        ]


def run(context: dg.OpExecutionContext, lake: Location) -> tuple[Planned, list[Task]]:
    started, handout = time.time(), _Handout(packing.shares_machine(context))
    tables, failures = list[PlannedTable](), list[TableRun]()
    with signs_of_life(context, lake, lambda: "Planning"):
        with lake.failing_cleanly():
            orders = Orders(context, lake, run_config.entries(context.op_config))
            orders.check()
        lake, connect = orders.lake, orders.lake.connector()
        for table, entry in orders.entries:
            _note_what_to_resume(context, orders, table, entry)
            try:
                compaction = lake.open(table, entry["policy"], connect)
                tables.append(_plan_table(context, compaction, table, entry, handout))
            except dg.Failure:
                raise
            except Exception as error:
                failures += outcomes.failed(context, lake, table.name, error)
        outcomes.tell(context, lake, failures)
    if not tables:
        outcomes.fail_for(outcomes.errors_in(failures), is_shared=orders.is_shared)
    deadline = None
    if run_config.is_unattended(context):
        deadline = min(lake.window.closes_at(started), started + _BEGINNING_SECONDS)
    return Planned(tables=tables, is_shared=orders.is_shared), handout.tasks(deadline)


def _note_what_to_resume(
    context: dg.OpExecutionContext, orders: Orders, table: AssetTable, entry: Entry
) -> None:
    if (keys := run_config.selected_keys(context)) is not None:
        role, options = "rewrite", entry["policy"]
        if orders.commits(table):
            role, options = "backfill", orders.for_commit(table) | dict(options)
        asked = {"role": role, "entry": run_config.plan_entry(table.name, keys, options)}
        note = {TO_RESUME: dg.MetadataValue.json({"lake": orders.lake.id, **asked})}
        compat.note(context, f"Partitions of {table.name}: {len(keys):,}.", note)


def _plan_table(
    context: dg.OpExecutionContext,
    compaction: Compaction,
    table: AssetTable,
    entry: Entry,
    handout: _Handout,
) -> PlannedTable:
    selected = run_config.selected_keys(context)
    keys = entry.get("partitions") if selected is None else selected
    found = compaction.sweep(ended_runs.survey(context.instance, compaction))
    # A record that was committed just before the survey must show in the table instead.
    compaction.target.reload()
    workers = packing.workers(compaction.policy, is_local=handout.is_local)
    plan = compaction.plan(found.staged, compaction.inventory(keys), workers)
    if selected is None and keys and run_config.was_typed(context):
        _refuse_unknown_keys(compaction, table, keys, plan)
    for warning in (*found.warnings, *plan.warnings):
        context.log.warning(warning)
    shares = _hand_out(context, compaction, plan, table, entry["policy"], handout)
    # Only an asset run marks the partitions that it left alone.
    idle = [part for part in plan.partitions if not (part.is_taken or part.refused)]
    refused = [part for part in plan.partitions if part.refused]
    return PlannedTable(
        table=table.name,
        options=entry["policy"],
        shares=shares,
        left_alone=[
            LeftAlone(part.key, part.files, part.size_bytes, part.sizes, part.reason)
            for part in idle[: MAX_DESCRIBED_PARTITIONS if selected else 0]
        ],
        refused={part.key: part.reason for part in refused[:MAX_DESCRIBED_PARTITIONS]},
        shared_metadata=metadata.of_snapshot_read(plan),
    )


def _refuse_unknown_keys(
    compaction: Compaction, table: AssetTable, keys: Sequence[str], plan: Plan
) -> None:
    for key in sorted(set(keys).difference(part.key for part in plan.partitions)):
        known = sorted({part.key for part in compaction.inventory().partitions})
        message = no_such_partition(table, key, known, where=bool(compaction.policy.where))
        raise dg.Failure(message, allow_retries=False)


def _hand_out(
    context: dg.OpExecutionContext,
    compaction: Compaction,
    plan: Plan,
    table: AssetTable,
    options: dict[str, Any],
    handout: _Handout,
) -> dict[str, int]:
    """Begin the table's commit batches. Returns how many portions each has."""
    policy, groups, is_local = compaction.policy, plan.groups, handout.is_local
    batches, files = compaction.commit_batches(plan), packing.files_in(groups)
    most = count = packing.most_steps(plan, policy, is_local=is_local)
    if "max_concurrent_groups" not in policy.sources:
        count = min(most, packing.steps_worth(packing.seconds_for(groups), is_local=is_local))
    steps = packing.pack(compaction, batches, count)
    context.log.info(
        f"{table.name}: {files:,} files to rewrite. Partitions: {len(plan.partitions):,}. "
        f"File groups: {len(groups):,}. Steps: {len(steps)}."
    )
    if not steps:
        return {}
    packing.refuse_small_budget(policy, plan, is_local=is_local)
    owner = Owner(run_id=context.run.run_id)
    ids = [compaction.begin(plan, batch, n, owner).id for n, batch in enumerate(batches)]
    sharers = Counter(number for step in steps for number in step)
    stages = [_can_stage_apart(compaction, batch, steps, n) for n, batch in enumerate(batches)]
    portions = [
        Portion(
            table=table.name,
            options=options,
            properties=dict(compaction.properties),
            shares=[
                replace(
                    hand_on(compaction, ids[n], step[n], list[FileGroup]),
                    stages=stages[n],
                    is_whole=sharers[n] == 1,
                )
                for n in step
            ],
            files=files,
            columns=plan.columns,
        )
        for step in steps
    ]
    loads = (sum(map(packing.seconds_for, step.values())) for step in steps)
    handout.portions += zip(portions, loads, strict=True)
    handout.most_steps = min(handout.most_steps, most)
    handout.fewest_steps = max(handout.fewest_steps, len(steps))
    return {ids[number]: count for number, count in sharers.items()}


def _can_stage_apart(
    compaction: Compaction, batch: Sequence[FileGroup], steps: Sequence[packing.Step], number: int
) -> bool:
    # The light tier waits for the stage step, or a sensor could commit it ahead of the rest.
    pieces = sum(len(compaction.units(step[number])) for step in steps if number in step)
    return batch[0].tier == "rewrite" and pieces == len(compaction.units(batch))
