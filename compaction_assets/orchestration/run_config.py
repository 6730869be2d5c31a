"""What a run can be told. It holds only changes to a table's policy, and never a catalog's."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg
from pydantic import BaseModel

from compaction_assets.orchestration.specs import AssetTable
from compaction_assets.policy import Maintenance, Policy

TABLE_TAG = "compaction/table"
SHARED_TAG = "compaction/tables"
"""How many tables a run has, if several."""
UNATTENDED_TAG = "compaction/unattended"
"""A sensor or a schedule asked for the run, so it keeps to the window and passes over what left."""
WATCHED_TAG = "compaction/watched"
"""The run has steps of ours, whose signs of life and outcomes are worth reading."""
LOST_TAG = "compaction/lost"
"""The run was ended because a worker died, and not because someone wished to undo it.

It holds the run's own id, since a re-execution inherits it.
"""
RESUMES_TAG = "compaction/resumes"
"""The id of the lost run whose work this one finishes."""

Entry = Mapping[str, Any]
"""An op's config for one table."""


def options_of(model: type[BaseModel]) -> dg.Field:
    # Untyped here, because the model checks the values and explains them better.
    fields = {
        name: dg.Field(dg.Any, is_required=False, description=option.description)
        for name, option in model.model_fields.items()
    }
    return dg.Field(fields, description="Options that replace the configured ones for this run.")


POLICY = {"policy": options_of(Policy)}
PARTITIONS = {
    "partitions": dg.Field([str], is_required=False, description="Partition keys. Default: all.")
}
MAINTENANCE = {
    "dry_run": dg.Field(bool, default_value=False, description="Only say what would be done."),
    "maintenance": options_of(Maintenance),
}


def for_tables(fields: Mapping[str, dg.Field]) -> dict[str, dg.Field]:
    """The schema of an op that takes a table with these fields, and any number of further ones."""
    one = {"table": dg.Field(str, description="A name under `tables` or `directories`."), **fields}
    more = "Further tables for the same run, each with the keys that the first has."
    return {**one, "more_tables": dg.Field([one], is_required=False, description=more)}


def entries(config: Mapping[str, Any]) -> list[Entry]:
    first = {key: value for key, value in config.items() if key != "more_tables"}
    return [first, *config.get("more_tables", ())]


def config_of(op: str, tables: Sequence[Entry]) -> dict[str, Any]:
    first, *more = tables
    return {op: {"config": {**first, **({"more_tables": more} if more else {})}}}


def sensor_options(table: AssetTable) -> dict[str, Any]:
    # With rewrite_all, each commit would call for the next.
    once = {"rewrite_all": False} if table.policy.options.rewrite_all else {}
    return {**table.policy.unattended(), **once}


def plan_entry(name: str, keys: Sequence[str] | None, options: Mapping[str, Any]) -> Entry:
    partitions = {} if keys is None else {"partitions": list(keys)}
    return {"table": name, **partitions, "policy": dict(options)}


def ops_of(role: str, tables: Sequence[Entry]) -> dict[str, Any]:
    """The config of the job that has this role."""
    if role in ("commit", "maintain"):
        return config_of(role, tables)
    names = [{"table": entry["table"]} for entry in tables]
    return config_of("plan", tables) | (config_of("commit", names) if role == "backfill" else {})


def request(role: str, tables: Sequence[Entry], run_key: str | None = None) -> dg.RunRequest:
    tags = tags_for([entry["table"] for entry in tables]) | {UNATTENDED_TAG: "true"}
    return dg.RunRequest(run_key=run_key, run_config={"ops": ops_of(role, tables)}, tags=tags)


def tags_for(names: Sequence[str]) -> dict[str, str]:
    return {TABLE_TAG: names[0]} if len(names) == 1 else {SHARED_TAG: str(len(names))}


def tables_of(run: dg.DagsterRun) -> list[str]:
    """Of a run of one of our jobs."""
    ops: Any = run.run_config.get("ops") or {}
    given = (ops[op].get("config") for op in ("plan", "commit", "maintain") if ops.get(op))
    if config := next(given, None):
        return [str(entry.get("table")) for entry in entries(config)]
    return [run.tags[TABLE_TAG]] if TABLE_TAG in run.tags else []


def is_unattended(context: dg.OpExecutionContext) -> bool:
    return UNATTENDED_TAG in context.run.tags


def is_lost(run: dg.DagsterRun) -> bool:
    return run.tags.get(LOST_TAG) == run.run_id


def was_typed(context: dg.OpExecutionContext) -> bool:
    """Whether a person gave the config, so that a name which is not there is a slip."""
    return not (is_unattended(context) or RESUMES_TAG in context.run.tags)


def selected_keys(context: dg.OpExecutionContext) -> list[str] | None:
    """The partitions of an asset run, or None in any other."""
    if context.has_partition_key:
        return [context.partition_key]
    return list(context.partition_keys) if context.has_partition_key_range else None
