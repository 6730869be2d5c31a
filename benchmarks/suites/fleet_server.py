"""What a code server does with a project, timed: `fleet_server PART PROJECT`.

It starts in a fresh process, and imports nothing heavy until the clock runs. It prints JSON.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

MODULE = "lakehouse.definitions"
JOB = "backfill__default__compaction"


@contextmanager
def timed() -> Iterator[dict[str, float]]:
    """CPU counts the processes that ended meanwhile too."""
    used: dict[str, float] = {}
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    yield used
    used.update(seconds=time.perf_counter() - wall, cpu_seconds=sum(os.times()[:4]) - cpu)


def load(project: Path) -> Any:
    from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
    from dagster._grpc.server import LoadedRepositories

    origin = LoadableTargetOrigin(
        executable_path=sys.executable, module_name=MODULE, working_directory=str(project)
    )
    return LoadedRepositories(origin, None, ["dagster"], None)


def measure_load(project: Path) -> dict[str, Any]:
    with timed() as loading:
        (repository,) = load(project).definitions_by_name.values()
    with timed() as snapshot:
        from dagster._core.remote_representation.external_data import RepositorySnap
        from dagster._serdes import serialize_value

        text = serialize_value(RepositorySnap.from_def(repository, defer_snapshots=False))
    assets = len(repository.asset_graph.get_all_asset_keys())
    return {"load": loading, "snapshot": snapshot, "snapshot_bytes": len(text), "assets": assets}


def measure_run(project: Path, table: str) -> dict[str, Any]:
    """As the daemon does it: the code server makes the run, and a new process carries it out."""
    import dagster as dg
    from dagster._core.definitions.reconstruct import ReconstructableRepository
    from dagster._grpc.types import ExecuteRunArgs
    from dagster._serdes import serialize_value

    (loaded,) = load(project).definitions_by_name.values()
    job = loaded.get_job(JOB)
    origin = (
        ReconstructableRepository.for_module(MODULE, "defs", str(project))
        .get_reconstructable_job(JOB)
        .get_python_origin()
    )
    with dg.DagsterInstance.get() as instance:
        run = instance.create_run_for_job(
            job,
            run_config=_config(table),
            job_code_origin=origin,
            repository_load_data=loaded.repository_load_data,
        )
        order = serialize_value(ExecuteRunArgs(origin, run.run_id, instance.get_ref()))
        with timed() as running:
            command = [sys.executable, "-m", "dagster", "api", "execute_run", order]
            subprocess.run(command, capture_output=True, check=True)
        return {"run": running, "succeeded": instance.get_run_by_id(run.run_id).is_success}


def measure_execution(project: Path, table: str) -> dict[str, Any]:
    """As `dagster.execute_job` does it, which loads the definitions three times."""
    with timed() as running:
        import dagster as dg
        from dagster._core.definitions.reconstruct import ReconstructableRepository

        repository = ReconstructableRepository.for_module(MODULE, "defs", str(project))
        job = repository.get_reconstructable_job(JOB)
        with dg.DagsterInstance.get() as instance:
            succeeded = dg.execute_job(job, instance, _config(table)).success
    return {"run": running, "succeeded": succeeded}


def _config(table: str) -> dict[str, Any]:
    return {"ops": {op: {"config": {"table": table}} for op in ("plan", "commit")}}


def measure_ticks(project: Path) -> dict[str, Any]:
    from benchmarks.suites.fleet_ticks import rounds

    (repository,) = load(project).definitions_by_name.values()
    return {"rounds": [asdict(each) for each in rounds(repository, project.parent)]}


if __name__ == "__main__":
    part, folder, *arguments = sys.argv[1:]
    parts = {
        "load": measure_load,
        "run": measure_run,
        "execution": measure_execution,
        "ticks": measure_ticks,
    }
    print(json.dumps(parts[part](Path(folder), *arguments)))
