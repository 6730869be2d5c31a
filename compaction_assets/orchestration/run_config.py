"""What a run can be told. It holds only changes to a table's policy, and never a catalog's."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg
from pydantic import BaseModel

from compaction_assets.orchestration.location import AssetTable
from compaction_assets.policy import Policy

TABLE_TAG = "compaction/table"

TABLE = dg.Field(str, description="A name under `tables` or `directories`.")
PARTITIONS = dg.Field([str], is_required=False, description="Partition keys. Default: all.")


def options_of(model: type[BaseModel]) -> dg.Field:
    # Untyped here, because the model checks the values and explains them better.
    fields = {
        name: dg.Field(dg.Any, is_required=False, description=option.description)
        for name, option in model.model_fields.items()
    }
    return dg.Field(fields, description="Options that replace the configured ones for this run.")


POLICY = options_of(Policy)


def sensor_options(table: AssetTable) -> dict[str, Any]:
    # With rewrite_all, each commit would call for the next.
    once = {"rewrite_all": False} if table.policy.options.rewrite_all else {}
    return {**table.policy.unattended(), **once}


def plan_config(
    table: AssetTable, keys: Sequence[str] | None, options: Mapping[str, Any]
) -> dict[str, Any]:
    partitions = {} if keys is None else {"partitions": list(keys)}
    return {"plan": {"config": {"table": table.name, **partitions, "policy": dict(options)}}}


def commit_config(table: AssetTable) -> dict[str, Any]:
    return {"commit": {"config": {"table": table.name}}}


def request(table: AssetTable, ops: Mapping[str, Any], run_key: str | None = None) -> dg.RunRequest:
    return dg.RunRequest(run_key=run_key, run_config={"ops": ops}, tags={TABLE_TAG: table.name})


def selected_keys(context: dg.OpExecutionContext) -> list[str] | None:
    """The partitions of an asset run, or None in any other."""
    if context.has_partition_key:
        return [context.partition_key]
    return list(context.partition_keys) if context.has_partition_key_range else None
