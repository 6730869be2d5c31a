"""The call is the whole `compaction-assets compact` command."""

from benchmarks.contenders.runners.job import TABLE, Job

job = Job.from_argv()
settings = {
    f"PYICEBERG_CATALOG__DEFAULT__{name.upper().replace('.', '__').replace('-', '_')}": value
    for name, value in job.catalog_properties().items()
}
job.timed_command("compaction-assets", "compact", TABLE, **settings)
