"""Two assets for each table, partitioned like it: `rewritten` and `compacted`."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from compaction_assets.orchestration import run_config
from compaction_assets.orchestration.display.metadata import as_markdown
from compaction_assets.orchestration.location import AssetTable, Location
from compaction_assets.orchestration.names import node_name
from compaction_assets.orchestration.steps import checks
from compaction_assets.orchestration.steps.commit_step import commit_staged, fail_for_failed_groups


def build_assets(lake: Location, steps: Callable[..., Any]) -> list[dg.AssetsDefinition]:
    with warnings.catch_warnings():
        # Backfill policies are in beta, which users can do nothing about.
        warnings.simplefilter("ignore", dg.BetaWarning)
        return [
            asset
            for table in lake.tables.values()
            for asset in (_rewritten(table, steps), _compacted(lake, table))
        ]


def _rewritten(table: AssetTable, steps: Callable[..., Any]) -> dg.AssetsDefinition:
    config = dg.ConfigMapping(
        config_fn=lambda given: run_config.plan_config(table, None, given["policy"]),
        config_schema={"policy": run_config.POLICY},
    )

    deps = {f"upstream_{number}": key for number, key in enumerate(table.deps)}

    @dg.graph(name=_op_name(table.rewritten), config=config, ins=dict.fromkeys(deps, dg.GraphIn()))
    def rewritten(**upstream: Any) -> Any:
        return steps(*upstream.values())

    return dg.AssetsDefinition.from_graph(
        rewritten,
        keys_by_input_name=deps,
        # Another asset's partitions say nothing about the table's.
        partition_mappings=dict.fromkeys(deps, dg.AllPartitionMapping()),
        keys_by_output_name={"result": table.rewritten},
        descriptions_by_output_name={
            "result": f"New files for {as_markdown(table.name)}, staged and not yet committed."
        },
        group_name=table.group,
        partitions_def=dg.DynamicPartitionsDefinition(name=table.partitions_name),
        backfill_policy=dg.BackfillPolicy.single_run(),
    )


def _compacted(lake: Location, table: AssetTable) -> dg.AssetsDefinition:
    spec = dg.AssetSpec(
        table.compacted,
        deps=[table.rewritten],
        description=f"{as_markdown(table.name)} with its staged files committed.",
        group_name=table.group,
        kinds={"parquet" if table.path else "iceberg"},
        # Each partition gets an event of its own, which an output would repeat.
        skippable=True,
    )

    @dg.multi_asset(
        name=_op_name(table.compacted),
        specs=[spec],
        check_specs=checks.specs(table),
        config_schema={"policy": run_config.POLICY},
        partitions_def=dg.DynamicPartitionsDefinition(name=table.partitions_name),
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def compacted(context: dg.AssetExecutionContext) -> Iterator[dg.AssetCheckResult]:
        step = context.op_execution_context
        keys = run_config.selected_keys(step)
        with lake.failing_cleanly():
            report, results = commit_staged(step, lake, table, step.op_config["policy"], keys)
        yield from results
        fail_for_failed_groups(step, table, report)
        for key, reason in report.conflicts.items():
            if keys is None or key in keys:
                raise dg.Failure(
                    f"The rewrite of {key} in {table.name} was dropped: {reason}. No row was "
                    "changed. Materialize both assets again.",
                    allow_retries=False,
                )

    return compacted


def _op_name(key: dg.AssetKey) -> str:
    return node_name(*key.path)
