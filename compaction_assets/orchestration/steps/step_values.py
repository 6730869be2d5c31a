"""What one step hands to the next, which may run on another machine.

The values are small, and travel in the run's event log. Lists of files go to the staging folder.
"""

from contextlib import suppress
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
    files_before: int
    bytes_before: int
    sizes: Histogram
    skipped: str


class Planned(msgspec.Struct, frozen=True, kw_only=True, tag="planned/2"):
    table: str
    options: dict[str, Any]
    shares: dict[str, int]
    """How many steps work on each commit batch, by its rewrite's id."""
    left_alone: list[LeftAlone]
    shared_metadata: dict[str, Any]


class Share(msgspec.Struct, frozen=True, kw_only=True):
    """The file groups that one step has of a commit batch, in a file of the staging folder."""

    rewrite_id: str
    step_file: str


class Task(msgspec.Struct, frozen=True, kw_only=True, tag="task/2"):
    table: str
    options: dict[str, Any]
    shares: list[Share]
    limits: Limits
    stages: bool
    """Whether each share is a whole commit batch, to be staged as soon as it is done."""
    properties: dict[str, str] = {}
    """The table's own options, as the plan saw them."""


class TaskError(msgspec.Struct, frozen=True, kw_only=True):
    message: str
    partition: str | None


class TaskResult(msgspec.Struct, kw_only=True, tag="result/2"):
    rewritten: list[Share] = []
    staged: list[str] = []
    failed_groups: list[TaskError] = []
    error: TaskError | None = None
    """What stopped the step, unless it was cancelled."""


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
                # Another release wrote it.
                with suppress(msgspec.ValidationError):
                    return msgspec.json.decode(text, type=Planned | Task | TaskResult)
        raise CompactionError(
            f"The run {run_id} has no value for {name}. Start a new run, and check that all "
            "workers use the same release and the same Dagster instance."
        )


def _name(output: dg.OutputContext) -> str:
    return "/".join(filter(None, (output.step_key, output.name, output.mapping_key)))


# One object for all catalogs, or their definitions would not merge.
VALUE_STORE = _EventLogStore()
