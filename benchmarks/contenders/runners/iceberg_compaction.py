from iceberg_compaction import Compaction, CompactionConfig, RestCatalog

from benchmarks.contenders.runners.job import TABLE, Job

job = Job.from_argv()
offline = {"s3.disable-ec2-metadata": "true", "s3.disable-config-load": "true"}
catalog = RestCatalog("default", uri=job.rest_uri, properties=job.storage | offline)
compaction = Compaction(catalog, TABLE, CompactionConfig())
with job.timed_call():
    compaction.run()
