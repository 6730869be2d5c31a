from iceberg_compaction import Compaction, CompactionConfig, RestCatalog

from benchmarks.runners.job import TABLE, Job

job = Job.from_argv()
compaction = Compaction(RestCatalog("default", uri=job.rest_uri), TABLE, CompactionConfig())
with job.timed_call():
    compaction.run()
