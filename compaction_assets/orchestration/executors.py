"""The executor of the jobs that rewrite: the user's own, or else Dagster's with forked steps."""

import multiprocessing
import pkgutil
from typing import Any

import dagster as dg

from compaction_assets.engine.machine import cores
from compaction_assets.errors import InvalidPolicyError, describe
from compaction_assets.lake.config import Executor
from compaction_assets.orchestration import compat
from compaction_assets.orchestration.location import Location

_PRELOADED = ["compaction_assets.orchestration", "pyiceberg.catalog.sql", *compat.STORAGE_MODULES]


def executor_for(lake: Location, given: Executor | None) -> dg.ExecutorDefinition:
    if given is None:
        limits = (table.policy.options.max_concurrent_groups or 1 for table in lake.tables.values())
        return forking_executor(max([cores(), *limits]))
    if isinstance(given.type, dg.ExecutorDefinition) and given.config is None:
        return given.type
    executor = _imported(given.type)
    # Fixed here, it stays out of run config, and so out of the UI.
    return executor.configured(given.config or {}, name=executor.name)


def _imported(path: object) -> dg.ExecutorDefinition:
    try:
        found, problem = pkgutil.resolve_name(str(path)), "it is not an executor"
    except (ImportError, AttributeError, ValueError) as error:
        found, problem = None, describe(error)
    if not isinstance(found, dg.ExecutorDefinition):
        raise InvalidPolicyError(
            f"executor: type cannot be {path!r}: {problem}. Give the import path of an installed "
            "executor, such as dagster_celery.celery_executor, which comes with the extra `celery`."
        )
    return found


def forking_executor(max_concurrent: int) -> dg.ExecutorDefinition:
    """Dagster's multiprocess executor, with steps that start without importing anything."""
    config: dict[str, Any] = {"max_concurrent": max_concurrent}
    if "forkserver" in multiprocessing.get_all_start_methods():
        config["start_method"] = {"forkserver": {"preload_modules": _PRELOADED}}
    return dg.multiprocess_executor.configured(config, name="compaction")
