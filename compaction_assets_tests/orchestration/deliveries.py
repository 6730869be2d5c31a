"""Execute a run's steps one by one, as a queue's workers do: maybe twice, or not to the end."""

from collections.abc import Callable
from contextlib import suppress
from fnmatch import fnmatch

import dagster as dg
from dagster._core.definitions.job_base import InMemoryJob
from dagster._core.execution.api import create_execution_plan, execute_plan
from dagster._core.execution.plan.outputs import StepOutputHandle
from dagster._core.execution.plan.state import KnownExecutionState
from pyiceberg.io.pyarrow import PyArrowFileIO

from compaction_assets_tests.orchestration.site import TABLE, Site

CONFIG = {"ops": {name: {"config": {"table": TABLE}} for name in ("plan", "commit")}}
_watchers: list[Callable[[str], object]] = []


class Killed(BaseException):
    pass


class Watched(PyArrowFileIO):
    def new_input(self, location):
        _tell(f"read {location}")
        return super().new_input(location)

    def new_output(self, location):
        _tell(f"write {location}")
        return super().new_output(location)

    def delete(self, location):
        _tell(f"delete {location}")
        super().delete(location)


def _tell(call: str) -> None:
    if _watchers:
        _watchers[-1](call)


def at(number: int, pattern: str, action: Callable[[], object] | None = None):
    """A watcher that acts before the nth call that matches, or else kills the step."""
    seen = []

    def watcher(call: str) -> None:
        if fnmatch(call, pattern):
            seen.append(call)
            if action and len(seen) == number:
                action()
        # It stays dead, so no clean-up gets through.
        if not action and len(seen) >= number:
            raise Killed

    return watcher


class Run:
    """A run of the job `backfill` with two rewrite steps."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.defs = site.definitions(
            {"py-io-impl": f"{__name__}.Watched"}, policy={"max_concurrent_groups": 2}
        )
        self._job = self.defs.resolve_job_def("backfill__test__compaction")
        self._run = site.instance.create_run_for_job(
            self._job, run_config=CONFIG, tags=self._job.tags
        )

    @property
    def now(self):
        return self.site.instance.get_run_by_id(self._run.run_id)

    def start(self) -> None:
        event = dg.DagsterEvent(dg.DagsterEventType.RUN_START.value, self._run.job_name)
        self.site.instance.report_dagster_event(event, self._run.run_id)

    def deliver(self, step: str, watcher=lambda call: None, tasks=("0", "1")) -> str:
        """Returns the step's error, if it had one."""
        ready = {
            StepOutputHandle("plan", "planned"),
            StepOutputHandle("stage", "result"),
            *(StepOutputHandle("plan", "tasks", task) for task in tasks),
            *(StepOutputHandle(f"rewrite[{task}]", "result") for task in tasks),
        }
        mapped = {"plan": {"tasks": list(tasks)}}
        known = KnownExecutionState(dynamic_mappings=mapped, ready_outputs=ready)
        known = None if step == "plan" else known
        plan = create_execution_plan(self._job, CONFIG, [step], known)
        events = []
        _watchers.append(watcher)
        with suppress(Killed):
            events = execute_plan(
                plan, InMemoryJob(self._job), self.site.instance, self._run, CONFIG
            )
        _watchers.pop()
        return "".join(e.step_failure_data.error.to_string() for e in events if e.is_step_failure)

    def end_and_sweep(self) -> None:
        self.site.instance.report_run_failed(self._run)
        _watchers.append(lambda call: None)
        self.site.tick(self.defs, "sweep")
        _watchers.pop()
