"""What one step hands to the next, which may run on another machine.

The values are small, and travel in the run's event log. Lists of files go to the staging folder.
"""

from contextlib import suppress
from typing import Any

import dagster as dg
import msgspec

from compaction_assets.errors import CompactionError
from compaction_assets.histogram import Histogram

IO_MANAGER = "compaction_io_manager"
"""A key of our own, since the user's default IO manager may be one that stores only tables."""


class LeftAlone(msgspec.Struct, frozen=True, array_like=True):
    key: str
    files_before: int
    bytes_before: int
    sizes: Histogram
    skipped: str


class PlannedTable(msgspec.Struct, frozen=True, kw_only=True):
    table: str
    options: dict[str, Any]
    shares: dict[str, int]
    """How many steps work on each commit batch, by its rewrite's id."""
    left_alone: list[LeftAlone]
    refused: dict[str, str]
    """Why, by partition."""
    shared_metadata: dict[str, Any]


class Planned(msgspec.Struct, frozen=True, kw_only=True, tag="planned/3"):
    tables: list[PlannedTable]
    is_shared: bool
    """Whether the run was given several tables."""


class Share(msgspec.Struct, frozen=True, kw_only=True):
    """The file groups that one step has of a commit batch, in a file of the staging folder."""

    rewrite_id: str
    step_file: str
    stages: bool = False
    """Whether the step stages them as it goes. If not, they must be staged with other steps'."""
    is_whole: bool = False
    """Whether no other step has any of the batch."""


class Portion(msgspec.Struct, frozen=True, kw_only=True):
    """What one step has of one table."""

    table: str
    options: dict[str, Any]
    properties: dict[str, str]
    """The table's own options, as the plan saw them."""
    shares: list[Share]
    files: int
    columns: int


class Task(msgspec.Struct, frozen=True, kw_only=True, tag="task/3"):
    portions: list[Portion]
    steps: int
    """How many the run has."""
    shares_machine: bool
    deadline: float | None
    """After which no file group begins."""


class TaskError(msgspec.Struct, frozen=True, kw_only=True):
    message: str
    partition: str | None


class PortionResult(msgspec.Struct, kw_only=True):
    table: str
    done: list[str] = []
    """The commit batches whose shares it got to the end of."""
    ended: list[str] = []
    """Those of them that it had whole, and that need nothing more."""
    handed: list[Share] = []
    staged: list[str] = []
    failed_groups: list[TaskError] = []
    is_cut_short: bool = False
    error: TaskError | None = None
    """What stopped it, unless it was cancelled."""


class TaskResult(msgspec.Struct, kw_only=True, tag="result/3"):
    portions: list[PortionResult]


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
