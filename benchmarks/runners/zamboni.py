from zamboni import CatalogSession, TableCompactor

from benchmarks.runners.job import TABLE, Job

job = Job.from_argv()
compactor = TableCompactor(CatalogSession.from_catalog(job.catalog()), TABLE)
with job.timed_call():
    compactor.execute()
