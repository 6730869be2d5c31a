from benchmarks.runners.job import TABLE, Job
from compaction_assets import Policy, compact

job = Job.from_argv()
table = job.catalog().load_table(TABLE)
with job.timed_call():
    compact(table, Policy(strategy="sort" if job.sort else "binpack", **job.options))
