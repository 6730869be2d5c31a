"""The executor of the jobs that rewrite: the user's own, or else Dagster's with forked steps."""

import multiprocessing
import pkgutil
import sys
import threading
from importlib import import_module

import dagster as dg

from compaction_assets.engine.machine import cores
from compaction_assets.errors import InvalidPolicyError, describe
from compaction_assets.lake.config import Executor
from compaction_assets.orchestration import compat
from compaction_assets.orchestration.location import Location
from compaction_assets.start_up import starting_up

_IMPORTED_LATE = "pyiceberg.catalog.sql", "compaction_assets.directory.target"
_PRELOADED = ["compaction_assets.orchestration", *_IMPORTED_LATE, *compat.STORAGE_MODULES]
# The main one, and the one in which Dagster waits for an order to terminate.
_THREADS_OF_A_RUN = 2


def executor_for(lake: Location, given: Executor | None) -> dg.ExecutorDefinition:
    if given is None:
        policies = (lake.shared, *(table.policy.options for table in lake.tables.values()))
        return forking_executor(
            max(cores(), *(each.max_concurrent_groups or 1 for each in policies))
        )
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
    """Dagster's multiprocess executor, with steps that neither import nor load anything."""

    @dg.executor(name="compaction", requirements=dg.multiple_process_executor_requirements())
    def forking(_: dg.InitExecutorContext) -> dg.Executor:
        # A fork inherits the locks that other threads hold, and on macOS it is never safe.
        if sys.platform == "linux" and threading.active_count() <= _THREADS_OF_A_RUN:
            # For good, or each step's first collection would copy the pages of all definitions.
            with starting_up(for_good=True):
                for module in _PRELOADED:
                    import_module(module)
            method = "fork"
        else:
            method = (
                "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
            )
        return compat.multiprocess_executor(max_concurrent, method, _PRELOADED)

    return forking
