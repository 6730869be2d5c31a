"""What one step hands to the next, which may run on another machine.

The values are small, and travel in the run's event log. Lists of files go to the staging folder.
"""

from typing import Any

import dagster as dg
import msgspec

from compaction_assets.errors import CompactionError
from compaction_assets.histogram import Histogram
from compaction_assets.parquet.limits import Limits

IO_MANAGER = "compaction_io_manager"
"""A key of our own, since the user's default IO manager may be one that stores only tables."""


class LeftAlone(msgspec.Struct, frozen=True, array_like=True):
    key: str
    files: int
    size_bytes: int
    sizes: Histogram
    reason: str


class Planned(msgspec.Struct, frozen=True, kw_only=True, tag="planned/1"):
    table: str
    options: dict[str, Any]
    rewrite_id: str | None
    tasks: int
    left_alone: list[LeftAlone]
    shared_metadata: dict[str, Any]


class Task(msgspec.Struct, frozen=True, kw_only=True, tag="task/1"):
    table: str
    options: dict[str, Any]
    rewrite_id: str
    groups_in: str
    limits: Limits


class TaskError(msgspec.Struct, frozen=True, kw_only=True):
    at: float
    message: str
    partition: str | None


class TaskResult(msgspec.Struct, frozen=True, kw_only=True, tag="result/1"):
    """With neither groups nor an error, the task was cancelled."""

    groups_in: str | None = None
    error: TaskError | None = None


class _EventLogStore(dg.IOManager):
    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        if obj is not None:
            context.add_output_metadata({_name(context): msgspec.json.encode(obj).decode()})

    def load_input(self, context: dg.InputContext) -> Any:
        assert context.upstream_output
        name, run_id = _name(context.upstream_output), context.upstream_output.run_id
        handled = context.instance.get_records_for_run(
            run_id, of_type=dg.DagsterEventType.HANDLED_OUTPUT, ascending=False
        )
        for record in handled.records:
            stored: Any = record.event_log_entry.get_dagster_event().event_specific_data
            if name in stored.metadata:
                text = stored.metadata[name].value
                return msgspec.json.decode(text, type=Planned | Task | TaskResult)
        raise CompactionError(
            f"The run {run_id} has no value for {name}. Start a new run, and check that all "
            "workers use the same Dagster instance."
        )


def _name(output: dg.OutputContext) -> str:
    return "/".join(filter(None, (output.step_key, output.name, output.mapping_key)))


# One object for all catalogs, or their definitions would not merge.
VALUE_STORE = _EventLogStore()
