from zamboni import CatalogSession, CompactionConfig, TableCompactor

from benchmarks.contenders.runners.job import TABLE, Job

job = Job.from_argv()
config = CompactionConfig(sort_by_table_order=job.sort)
compactor = TableCompactor(CatalogSession.from_catalog(job.catalog()), TABLE, config)
with job.timed_call():
    compactor.execute()
