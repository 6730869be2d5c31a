from benchmarks.contenders.runners.job import TABLE, Job

job = Job.from_argv()
table = job.catalog().load_table(TABLE)
with job.timed_call():
    table.overwrite(table.scan().to_arrow())
