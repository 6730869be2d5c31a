"""All that we use of Dagster beyond its public names. Its own integrations use the same."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dagster as dg
from dagster._core.definitions import definitions_load_context as loading
from dagster._core.events import EngineEventData
from dagster._core.execution.plan.objects import ErrorSource
from dagster._core.execution.retries import RetryMode
from dagster._core.executor.multiprocess import MultiprocessExecutor
from dagster._core.scheduler.instigation import InstigatorStatus
from dagster.components.resolved.core_models import AssetAttributesModel
from dagster.components.utils.translation import TranslatorResolvingInfo
from dagster_shared.record import replace

__all__ = ["AssetAttributesModel"]

# Loaded once for a run instead of once for each step.
STORAGE_MODULES = [f"dagster._core.storage.{name}" for name in ("event_log", "runs", "schedules")]


class QuickAssetsDefinition(dg.AssetsDefinition):
    """A component adds its file's name to each asset's metadata, twice for each load. Dagster
    would build and check the whole definition anew for that, at a third of a load's time.
    """

    def with_attributes(self, **changes: Any) -> dg.AssetsDefinition:
        if changes.keys() != {"metadata_by_key"} or not hasattr(self, "_specs_by_key"):
            return super().with_attributes(**changes)
        given, changed = changes["metadata_by_key"], copy.copy(self)
        changed._specs_by_key = {
            key: replace(spec, metadata=given[key]) if key in given else spec
            for key, spec in self.specs_by_key.items()
        }
        changed._check_specs_by_output_name = {
            name: spec.with_metadata(given[spec.key]) if spec.key in given else spec
            for name, spec in self.node_check_specs_by_output_name.items()
        }
        changed._check_specs_by_key = {
            spec.key: spec for spec in changed._check_specs_by_output_name.values()
        }
        return changed


def noted_by_code_server(key: str) -> str:
    """Empty outside a run."""
    load = loading.DefinitionsLoadContext.get()
    is_run = load.load_type == loading.DefinitionsLoadType.RECONSTRUCTION
    return str(load.reconstruction_metadata.get(key, "")) if is_run else ""


def note_for_runs(key: str, text: str) -> None:
    loading.DefinitionsLoadContext.get().add_to_pending_reconstruction_metadata(key, text)


def multiprocess_executor(most: int, start_method: str, preloaded: list[str]) -> dg.Executor:
    """Its config has no word for `fork`, which the executor itself supports."""
    return MultiprocessExecutor(RetryMode.ENABLED, most, None, start_method, preloaded)


def note(context: dg.OpExecutionContext, message: str, metadata: Mapping[str, Any]) -> None:
    """Put an event in the run's log. Unlike a log line, no log level can filter it out."""
    step_key = context.get_step_execution_context().step.key
    data = EngineEventData(metadata=metadata)
    context.instance.report_engine_event(message, context.run, data, step_key=step_key)


def notes_in(instance: dg.DagsterInstance, run_id: str) -> Iterator[dict[str, Any]]:
    found = instance.get_records_for_run(run_id, of_type=dg.DagsterEventType.ENGINE_EVENT)
    return (noted(record.event_log_entry.get_dagster_event()) for record in found.records)


def noted(event: dg.DagsterEvent) -> dict[str, Any]:
    entries = event.engine_event_data.metadata if event.is_engine_event else {}
    return {name: entry.value for name, entry in entries.items()}


def is_crash(event: dg.DagsterEvent) -> bool:
    """Whether the executor failed a step because its process had vanished."""
    if not event.is_step_failure:
        return False
    # Dagster gives a `Failure` that a step has raised the same source.
    failure = event.step_failure_data
    return failure.error_source == ErrorSource.FRAMEWORK_ERROR and not failure.user_failure_data


def is_switched_on(instance: dg.DagsterInstance, name: str, *, by_default: bool) -> bool:
    """Of a sensor or a schedule."""
    states = instance.all_instigator_state() if instance.schedule_storage else ()
    statuses = {state.status for state in states if state.instigator_name == name}
    return InstigatorStatus.RUNNING in statuses or (
        by_default and InstigatorStatus.STOPPED not in statuses
    )


def free_pool_slots(instance: dg.DagsterInstance, run_id: str) -> None:
    if instance.event_log_storage.supports_global_concurrency_limits:
        instance.event_log_storage.free_concurrency_slots_for_run(run_id)


def translator(
    attributes: Any, templates: dg.ResolutionContext
) -> Callable[[dg.AssetSpec, Mapping[str, Any]], dg.AssetSpec]:
    """Applies a `translation` with the given names in scope, as in dagster-dbt."""
    return TranslatorResolvingInfo(attributes, templates, "translation").get_asset_spec
