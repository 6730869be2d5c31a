"""The call is the whole `dagster job execute` command, with each step in a process of its own."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from dagster import DagsterInstance

from benchmarks.contenders.runners.job import TABLE, Job

job = Job.from_argv()
ops = {step: {"config": {"table": TABLE}} for step in ("plan", "commit")}

with TemporaryDirectory() as home:
    config, run_config = Path(home, "compaction.yaml"), Path(home, "run.yaml")
    config.write_text(
        json.dumps({"tables": [TABLE], "catalog_properties": job.catalog_properties()})
    )
    run_config.write_text(json.dumps({"ops": ops}))
    Path(home, "dagster.yaml").touch()
    # A deployment has made its databases long before a run.
    with DagsterInstance.from_config(home) as instance:
        instance.get_runs()
        instance.all_asset_keys()
    job.timed_command(
        *("dagster", "job", "execute", "--module-name", "compaction_assets.definitions"),
        *("--job", "backfill__default__compaction", "--config", str(run_config)),
        DAGSTER_HOME=home,
        COMPACTION_CONFIG=str(config),
    )
