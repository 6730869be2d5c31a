"""The assets of each table: `rewritten` and `compacted`, partitioned like it, and `maintained`.

They are made with Dagster's classes, since its decorators take four times as long for each.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dagster as dg

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.orchestration import compat, run_config
from compaction_assets.orchestration.location import Location
from compaction_assets.orchestration.names import op_name
from compaction_assets.orchestration.specs import AssetTable
from compaction_assets.orchestration.steps import checks, commit_step, maintain_step
from compaction_assets.orchestration.steps.ops import Steps

Compute = Callable[[dg.OpExecutionContext], Iterator[Any]]

# Made once, since Dagster hashes a schema each time that it converts one.
_POLICY = dg.Field(run_config.POLICY)
_MAINTENANCE = dg.Field(run_config.MAINTENANCE)


def build_assets(lake: Location, steps: Steps) -> list[dg.AssetsDefinition]:
    tables = [table for table in lake.tables.values() if table.has_assets]
    maintained = [table for table in tables if table.maintenance.resolved()]
    _refuse_shared_keys(lake, tables, maintained)
    return [
        *(each for table in tables for each in (_rewritten(table, steps), _compacted(lake, table))),
        *(_maintained(lake, table) for table in maintained),
    ]


def _refuse_shared_keys(
    lake: Location, tables: Sequence[AssetTable], maintained: Sequence[AssetTable]
) -> None:
    owners = {lake.health_spec.key: "health"}
    keys = [(t.name, key) for t in tables for key in (t.rewritten, t.compacted)]
    for name, key in (*keys, *((table.name, table.maintained) for table in maintained)):
        if key in owners:
            raise InvalidPolicyError(
                f"assets: key gives {owners[key]} and {name} the same key, {key.to_user_string()}. "
                "Put {namespace} and {table} in it, and in the key of a translation {{ role }} too."
            )
        owners[key] = name


def _rewritten(table: AssetTable, steps: Steps) -> dg.AssetsDefinition:
    def plan_config(given: dict[str, Any]) -> dict[str, Any]:
        entry = run_config.plan_entry(table.name, None, given["policy"])
        return run_config.config_of("plan", [entry])

    spec = table.rewritten_spec
    inputs = _inputs(spec)
    graph = steps.as_graph(op_name(spec.key), list(inputs), dg.ConfigMapping(plan_config, _POLICY))
    return compat.QuickAssetsDefinition(
        node_def=graph,
        specs=[spec],
        keys_by_input_name=inputs,
        keys_by_output_name={"result": spec.key},
        backfill_policy=dg.BackfillPolicy.single_run(),
    )


def _compacted(lake: Location, table: AssetTable) -> dg.AssetsDefinition:
    def commit(context: dg.OpExecutionContext) -> Iterator[Any]:
        return commit_step.run(context, lake, [{"table": table.name, **context.op_config}])

    return single_op(table.compacted_spec, commit, _POLICY, checks.specs(table))


def _maintained(lake: Location, table: AssetTable) -> dg.AssetsDefinition:
    def maintain(context: dg.OpExecutionContext) -> Iterator[Any]:
        maintain_step.run(context, lake, [{"table": table.name, **context.op_config}])
        return iter(())

    return single_op(table.maintained_spec, maintain, _MAINTENANCE, pool=lake.config.pool)


def single_op(
    spec: dg.AssetSpec,
    compute: Compute,
    config: dg.Field | None = None,
    check_specs: Sequence[dg.AssetCheckSpec] = (),
    pool: str | None = None,
) -> dg.AssetsDefinition:
    """It has no output. Each partition gets an event of its own, and a dry run gets none."""
    inputs, by_output = _inputs(spec), {each.get_python_identifier(): each for each in check_specs}
    op = dg.OpDefinition(
        lambda context, inputs: compute(dg.OpExecutionContext.get()),
        op_name(spec.key),
        ins=dict.fromkeys(inputs, dg.In(dg.Nothing)),
        outs=dict.fromkeys(("result", *by_output), dg.Out(dg.Nothing, is_required=False)),
        config_schema=config,
        pool=pool,
    )
    return compat.QuickAssetsDefinition(
        node_def=op,
        specs=[spec],
        keys_by_input_name=inputs,
        keys_by_output_name={"result": spec.key},
        check_specs_by_output_name=by_output,
        backfill_policy=dg.BackfillPolicy.single_run(),
    )


def _inputs(spec: dg.AssetSpec) -> dict[str, dg.AssetKey]:
    return {f"upstream_{number}": dep.asset_key for number, dep in enumerate(spec.deps)}
