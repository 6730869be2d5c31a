from benchmarks.contenders.runners.job import TABLE, Job
from compaction_assets import Policy, compact

job = Job.from_argv()
options = {"strategy": "sort" if job.sort else "binpack", **job.options}
catalog = job.catalog()

warm_up = None
if options.pop("warm", False):
    fragmented = catalog.load_table(TABLE).current_snapshot().snapshot_id
    warm_up = compact(catalog.load_table(TABLE), Policy(**options))
    catalog.load_table(TABLE).manage_snapshots().rollback_to_snapshot(fragmented).commit()

table = catalog.load_table(TABLE)
with job.timed_call() as figures:
    work = compact(table, Policy(**options)).work
    if work.bytes_removed:
        figures["copied_share"] = work.bytes_copied / work.bytes_removed
        figures["transcoded_share"] = work.bytes_transcoded / work.bytes_removed

# A call that found less to do, or that committed the first one's files again, would look fast.
if warm_up:
    if work.rows_read != warm_up.work.rows_read:
        raise SystemExit(f"The warm call did {work}, but the first did {warm_up.work}.")
    table.refresh()
    first, second = (
        {task.file.file_path for task in table.scan(snapshot_id=snapshot_id).plan_files()}
        for snapshot_id in (warm_up.snapshot_id, None)
    )
    if first & second:
        raise SystemExit("The warm call did not write every file anew.")
