# Written by record.py, from the first release.
commands:
  compact: [--branch X, --catalog X, --copy-pages, --deduplicate-by X...,
    --delete-file-threshold X, --help, --json, --latest-by X, --max-commits X,
    --max-concurrent-groups X, --max-group-size X, --max-overlap-depth X,
    --memory-budget X, --min-input-files X, --no-copy-pages, --partial-progress,
    --quiet-period X, --rewrite-all, --sort-by X..., --staging-location X,
    --strategy X, --target-file-size X, --verify X, --where X, -h, requires table]
  compact-directory: [--copy-pages, --deduplicate-by X..., --dry-run, --help,
    --json, --latest-by X, --max-columns X, --max-commits X, --max-concurrent-groups X,
    --max-group-size X, --memory-budget X, --min-input-files X, --name-pattern X,
    --no-copy-pages, --partial-progress, --quiet-period X, --rewrite-all,
    --sort-by X..., --strategy X, --target-file-size X, --verify X, -h, requires path]
  compaction-assets: [--help, --version, -h, requires nothing]
  demo: [--folder X, --help, --no-browser, --port X, -h, requires nothing]
  maintain: [--allow-recent-orphans, --branch X, --catalog X, --dry-run, --expire,
    --expire-older-than X, --help, --json, --keep-checkpoints, --max-orphan-share X,
    --memory-budget X, --no-keep-checkpoints, --orphans-older-than X, --remove-orphans,
    --rewrite-manifests, --staging-location X, -h, requires table]
  plan: [--branch X, --catalog X, --copy-pages, --deduplicate-by X..., --delete-file-threshold X,
    --help, --json, --latest-by X, --max-commits X, --max-concurrent-groups X,
    --max-group-size X, --max-overlap-depth X, --memory-budget X, --min-input-files X,
    --no-copy-pages, --partial-progress, --quiet-period X, --rewrite-all,
    --sort-by X..., --staging-location X, --strategy X, --target-file-size X,
    --verify X, --where X, -h, requires table]
definitions:
  backfill__default__compaction: [op commit is commit_op__default__compaction,
    op plan is plan_op__default__compaction, op rewrite is rewrite_op__default__compaction,
    op stage is stage_op__default__compaction, tag dagster/retry_strategy=ALL_STEPS]
  backfill__my_lake_d916f5da__compaction: [op commit is commit_op__my_lake_d916f5da__compaction,
    op plan is plan_op__my_lake_d916f5da__compaction, op rewrite is rewrite_op__my_lake_d916f5da__compaction,
    op stage is stage_op__my_lake_d916f5da__compaction, tag dagster/retry_strategy=ALL_STEPS]
  commit__default__compaction: [op commit is commit_op__default__compaction,
    tag dagster/priority=1]
  commit__my_lake_d916f5da__compaction: [op commit is commit_op__my_lake_d916f5da__compaction,
    tag dagster/priority=1]
  component: [assets, catalog, catalog_properties, cron_schedule, defs_state,
    directories, exclude, executor, key_prefix, maintenance, maintenance_schedule,
    max_runs_in_flight, policy, start_sensors, tables]
  db/events/compacted: [after db/events/rewritten, check file_sizes, check rows_kept,
    group compaction, kind iceberg, op db__events__compacted, partitions compaction__default__db__events]
  db/events/maintained: [after db/events/compacted, group compaction, kind iceberg,
    op db__events__maintained, partitions None]
  db/events/rewritten: [group compaction, op db__events__rewritten, partitions compaction__default__db__events]
  defs state: ['CompactionComponent[default-edef849a4491f28d] LOCAL_FILESYSTEM',
    'CompactionComponent[my_lake_d916f5da-e3b0c44298fc1c14] LOCAL_FILESYSTEM']
  lake/archive/compacted: [after lake/archive/rewritten, check file_sizes,
    check rows_kept, group upkeep, kind parquet, op lake__archive__compacted,
    partitions compaction__my_lake_d916f5da__archive]
  lake/archive/rewritten: [group upkeep, op lake__archive__rewritten, partitions compaction__my_lake_d916f5da__archive]
  lake/old-logs/compacted: [after lake/old-logs/rewritten, check file_sizes,
    check rows_kept, group upkeep, kind parquet, op lake__old_logs_1ddd4551__compacted,
    partitions compaction__my_lake_d916f5da__old_logs_1ddd4551]
  lake/old-logs/rewritten: [group upkeep, op lake__old_logs_1ddd4551__rewritten,
    partitions compaction__my_lake_d916f5da__old_logs_1ddd4551]
  lake/own/v1_2_x_f42ae422/compacted: [after lake/own/v1_2_x_f42ae422/rewritten,
    check file_sizes, check rows_kept, group shop_40dd00f2, kind iceberg,
    op lake__own__v1_2_x_f42ae422__compacted, partitions compaction__my_lake_d916f5da__shop_40dd00f2__v1_2_x_f42ae422]
  lake/own/v1_2_x_f42ae422/maintained: [after lake/own/v1_2_x_f42ae422/compacted,
    group shop_40dd00f2, kind iceberg, op lake__own__v1_2_x_f42ae422__maintained,
    partitions None]
  lake/own/v1_2_x_f42ae422/rewritten: [after shöp/v1.2 x, group shop_40dd00f2,
    op lake__own__v1_2_x_f42ae422__rewritten, partitions compaction__my_lake_d916f5da__shop_40dd00f2__v1_2_x_f42ae422]
  lake/shop/eu/a__b/compacted: [after lake/shop/eu/a__b/rewritten, check file_sizes,
    check rows_kept, group upkeep, kind iceberg, op lake__shop__eu__a_b_63e5c1c4__compacted,
    partitions compaction__my_lake_d916f5da__shop__eu__a_b_63e5c1c4]
  lake/shop/eu/a__b/rewritten: [group upkeep, op lake__shop__eu__a_b_63e5c1c4__rewritten,
    partitions compaction__my_lake_d916f5da__shop__eu__a_b_63e5c1c4]
  lake/shop/events/compacted: [after lake/shop/events/rewritten, check file_sizes,
    check rows_kept, group upkeep, kind iceberg, op lake__shop__events__compacted,
    partitions compaction__my_lake_d916f5da__shop__events]
  lake/shop/events/maintained: [after lake/shop/events/compacted, group upkeep,
    kind iceberg, op lake__shop__events__maintained, partitions None]
  lake/shop/events/rewritten: [group upkeep, op lake__shop__events__rewritten,
    partitions compaction__my_lake_d916f5da__shop__events]
  maintain__default__compaction: [op maintain is maintain_op__default__compaction]
  maintain__my_lake_d916f5da__compaction: [op maintain is maintain_op__my_lake_d916f5da__compaction]
  ops: [commit, db__events__compacted, db__events__maintained, db__events__rewritten,
    maintain, plan, rewrite, stage]
  ops.commit: [config]
  ops.commit.config: [policy, requires table, table]
  ops.commit.config.policy: [branch, copy_pages, deduplicate_by, delete_file_threshold,
    latest_by, max_columns, max_commits, max_concurrent_groups, max_group_size,
    max_overlap_depth, memory_budget, min_input_files, name_pattern, partial_progress,
    quiet_period, requires nothing, rewrite_all, sort_by, staging_location,
    strategy, target_file_size, verify, where]
  ops.db__events__compacted: [config]
  ops.db__events__compacted.config: [policy, requires nothing]
  ops.db__events__compacted.config.policy: [branch, copy_pages, deduplicate_by,
    delete_file_threshold, latest_by, max_columns, max_commits, max_concurrent_groups,
    max_group_size, max_overlap_depth, memory_budget, min_input_files, name_pattern,
    partial_progress, quiet_period, requires nothing, rewrite_all, sort_by,
    staging_location, strategy, target_file_size, verify, where]
  ops.db__events__maintained: [config]
  ops.db__events__maintained.config: [dry_run, maintenance, requires nothing]
  ops.db__events__maintained.config.maintenance: [allow_recent_orphans, expire,
    expire_older_than, keep_checkpoints, max_orphan_share, orphans_older_than,
    remove_orphans, requires nothing, rewrite_manifests]
  ops.db__events__rewritten: [config]
  ops.db__events__rewritten.config: [policy, requires nothing]
  ops.db__events__rewritten.config.policy: [branch, copy_pages, deduplicate_by,
    delete_file_threshold, latest_by, max_columns, max_commits, max_concurrent_groups,
    max_group_size, max_overlap_depth, memory_budget, min_input_files, name_pattern,
    partial_progress, quiet_period, requires nothing, rewrite_all, sort_by,
    staging_location, strategy, target_file_size, verify, where]
  ops.maintain: [config]
  ops.maintain.config: [dry_run, maintenance, requires table, table]
  ops.maintain.config.maintenance: [allow_recent_orphans, expire, expire_older_than,
    keep_checkpoints, max_orphan_share, orphans_older_than, remove_orphans,
    requires nothing, rewrite_manifests]
  ops.plan: [config]
  ops.plan.config: [partitions, policy, requires table, table]
  ops.plan.config.policy: [branch, copy_pages, deduplicate_by, delete_file_threshold,
    latest_by, max_columns, max_commits, max_concurrent_groups, max_group_size,
    max_overlap_depth, memory_budget, min_input_files, name_pattern, partial_progress,
    quiet_period, requires nothing, rewrite_all, sort_by, staging_location,
    strategy, target_file_size, verify, where]
  ops.rewrite: [config]
  ops.stage: [config]
  rewrite__default__compaction: [op plan is plan_op__default__compaction,
    op rewrite is rewrite_op__default__compaction, op stage is stage_op__default__compaction,
    tag dagster/retry_strategy=ALL_STEPS]
  rewrite__my_lake_d916f5da__compaction: [op plan is plan_op__my_lake_d916f5da__compaction,
    op rewrite is rewrite_op__my_lake_d916f5da__compaction, op stage is stage_op__my_lake_d916f5da__compaction,
    tag dagster/retry_strategy=ALL_STEPS]
  schedules: [backfill_schedule__default__compaction STOPPED 0 3 * * *, backfill_schedule__my_lake_d916f5da__compaction RUNNING 0 1 * * *,
    maintenance_schedule__default__compaction STOPPED 0 5 * * *, maintenance_schedule__my_lake_d916f5da__compaction RUNNING 0 2 * * *]
  sensors: [commit_sensor__default__compaction STOPPED, commit_sensor__my_lake_d916f5da__compaction RUNNING,
    partition_sensor__default__compaction RUNNING, partition_sensor__my_lake_d916f5da__compaction RUNNING,
    rewrite_sensor__default__compaction STOPPED, rewrite_sensor__my_lake_d916f5da__compaction RUNNING,
    sweep_sensor__default__compaction RUNNING, sweep_sensor__my_lake_d916f5da__compaction RUNNING]
fingerprints:
  folder, binpack: [c24476530d2fa]
  folder, deduplicate: [c7612e74bd863a3a6fb3a00674]
  folder, descending: [c7612e74bd863a614616fdb24f]
  folder, group size: [c0ca9144d9d17]
  folder, sort: [c7612e74bd863a699cd5a6ff8b]
  folder, sort and deduplicate: [c7612e74bd863a9aaca5feab48]
  folder, target size: [c353eb806b0cf]
  folder, zorder: [c7612e74bd863a30159edb35f0]
  table, binpack: [ca470fbda8510]
  table, deduplicate: [ca470fbda8510a6a1f1b178518]
  table, descending: [ca470fbda8510a131862412f03]
  table, group size: [c8d2c4029be9f]
  table, sort: [ca470fbda8510ae938f5bb3b2f]
  table, sort and deduplicate: [ca470fbda8510a831bd9f34cdc]
  table, table's order: [ca470fbda8510a4aa3c2d97fac]
  table, table's z-order: [ca470fbda8510ae3538f9d98c3]
  table, target size: [c6391119bb799]
  table, times: [ca470fbda8510a31db447c17de]
  table, widths: [ca470fbda8510a3e10ab3aa3fe]
  table, zorder: [ca470fbda8510a1ffc9523500b]
json_and_exit_codes:
  compact: [bytes_after=number, bytes_before=number, commit=dict, files_after=number,
    files_before=number, partitions=list, peak_memory_bytes=number, seconds=number,
    snapshot_ids=list, table=str, warnings=list, work=dict]
  compact.commit: [attempts=number, left_fast_path=list, manifests_read=number,
    manifests_reused=number, manifests_written=number]
  compact.partitions[]: [bytes_after=number, bytes_before=number, conflict,
    files_after=number, files_before=number, key=str, refused=bool, skipped,
    snapshot_id=number, work=dict]
  compact.partitions[].work: [bytes_added=number, bytes_copied=number, bytes_not_copied=dict,
    bytes_removed=number, files_added=number, files_removed=number, groups=number,
    peak_fan_in=number, peak_memory_bytes=number, rewrite_seconds=number,
    rows_deduplicated=number, rows_deleted=number, rows_read=number, rows_written=number,
    runs=number]
  compact.work: [bytes_added=number, bytes_copied=number, bytes_not_copied=dict,
    bytes_removed=number, files_added=number, files_removed=number, groups=number,
    peak_fan_in=number, peak_memory_bytes=number, rewrite_seconds=number,
    rows_deduplicated=number, rows_deleted=number, rows_read=number, rows_written=number,
    runs=number]
  directory: [bytes_after=number, bytes_before=number, commit=dict, files_after=number,
    files_before=number, partitions=list, peak_memory_bytes=number, seconds=number,
    snapshot_ids=list, table=str, warnings=list, work=dict]
  directory-plan: [columns=number, kind=str, memory=dict, partitions=list,
    peak_fan_in=number, runs=number, table=str, target_file_bytes=number,
    warnings=list]
  directory-plan.memory: [budget_bytes=number, expected_peak_bytes=number,
    groups_at_once=number]
  directory-plan.partitions[]: [files=number, groups=list, key=str, quiet_at,
    reason=str, refused=bool, rows=number, size_bytes=number, small_files=number]
  directory-plan.partitions[].groups[]: [index=number, locations=list, partition=str,
    rows=number, runs=number, size_bytes=number, target_file_bytes=number]
  directory.commit: [attempts=number, left_fast_path=list, manifests_read=number,
    manifests_reused=number, manifests_written=number]
  directory.partitions[]: [bytes_after=number, bytes_before=number, conflict,
    files_after=number, files_before=number, key=str, refused=bool, skipped,
    snapshot_id, work=dict]
  directory.partitions[].work: [bytes_added=number, bytes_copied=number, bytes_not_copied=dict,
    bytes_removed=number, files_added=number, files_removed=number, groups=number,
    peak_fan_in=number, peak_memory_bytes=number, rewrite_seconds=number,
    rows_deduplicated=number, rows_deleted=number, rows_read=number, rows_written=number,
    runs=number]
  directory.work: [bytes_added=number, bytes_copied=number, bytes_not_copied=dict,
    bytes_removed=number, files_added=number, files_removed=number, groups=number,
    peak_fan_in=number, peak_memory_bytes=number, rewrite_seconds=number,
    rows_deduplicated=number, rows_deleted=number, rows_read=number, rows_written=number,
    runs=number]
  error: [error=dict]
  error.error: [kind=str, message=str]
  exit codes: [bad_flag 2 usage, bad_value 2 usage, compact 0 done, directory 0 done,
    directory-plan 0 done, maintain 0 done, no_table 1 failed, overtaken 3 conflict,
    plan 0 done, ranking 0 done, stopped 130 interrupted, unanswered 4 outcome_unknown]
  maintain: [bytes_freed=number, dry_run=bool, expiry=dict, files_freed=number,
    manifests=dict, orphans=dict, peak_memory_bytes=number, seconds=number,
    table=str, warnings=list]
  maintain.expiry: [files=list, refs=list, size_bytes=number, snapshot_ids=list]
  maintain.manifests: [after=number, before=number, commit=dict, snapshot_id]
  maintain.manifests.commit: [attempts=number, left_fast_path=list, manifests_read=number,
    manifests_reused=number, manifests_written=number]
  maintain.orphans: [files=list, size_bytes=number]
  plan: [columns=number, kind=str, memory=dict, partitions=list, peak_fan_in=number,
    runs=number, table=str, target_file_bytes=number, warnings=list]
  plan.memory: [budget_bytes=number, expected_peak_bytes=number, groups_at_once=number]
  plan.partitions[]: [files=number, groups=list, key=str, quiet_at, reason=str,
    refused=bool, rows=number, size_bytes=number, small_files=number]
  plan.partitions[].groups[]: [index=number, locations=list, partition=str,
    rows=number, runs=number, size_bytes=number, target_file_bytes=number]
  ranking: [tables=list]
  ranking.tables[]: [error, files=number, gain=dict, size_bytes=number, table=str]
  ranking.tables[].gain: [bytes_to_rewrite=number, files_removed=number, files_to_rewrite=number,
    score=number]
python_names:
  CommitConflictError is a: [CompactionError, Exception]
  CommitOutcomeUnknownError is a: [CompactionError, Exception]
  CompactionComponent(): ['**', defs_state=None, requires nothing]
  CompactionError is a: [Exception]
  Directory: [path, properties]
  Directory(): [path, path at 0, properties at 1, properties=<factory>, requires path]
  InvalidPolicyError is a: [CompactionError, Exception]
  Maintenance: [allow_recent_orphans=False, expire=False, expire_older_than=None,
    keep_checkpoints=True, max_orphan_share=0.5, orphans_older_than=None,
    remove_orphans=False, rewrite_manifests=False]
  Policy: [branch='main', copy_pages=True, deduplicate_by=(), delete_file_threshold=20,
    latest_by=None, max_columns=32767, max_commits=10, max_concurrent_groups=None,
    max_group_size=None, max_overlap_depth=4, memory_budget=None, min_input_files=5,
    name_pattern=None, partial_progress=False, quiet_period=None, rewrite_all=False,
    sort_by=(), staging_location=None, strategy='binpack', target_file_size=None,
    verify='counts', where=None]
  UnsupportedTableError is a: [CompactionError, Exception]
  __all__: [CommitConflictError, CommitOutcomeUnknownError, CompactionComponent,
    CompactionError, Directory, InvalidPolicyError, Policy, UnsupportedTableError,
    compact, compaction_definitions, maintain, plan, prepare]
  compact(): [policy at 1, policy=None, requires table, table, table at 0]
  compaction_definitions(): [assets=None, catalog='default', catalog_properties=None,
    cron_schedule=None, directories=None, exclude=None, executor=None, key_prefix=None,
    maintenance=None, maintenance_schedule=None, max_runs_in_flight=8, policy=None,
    requires nothing, start_sensors=False, tables=()]
  import paths: ['compaction_assets.cli:main', compaction_assets.orchestration]
  maintain(): ['**', dry_run=False, policy at 1, policy=None, requires table,
    table, table at 0]
  plan(): [policy at 1, policy=None, requires table, table, table at 0]
  prepare(): [policy at 1, policy=None, requires table, table, table at 0]
returned_values:
  compact(): [bytes_after, bytes_before, commit, conflicts, files_after, files_before,
    leading_to, partitions, peak_memory_bytes, seconds, snapshot_id, snapshot_ids,
    table, warnings, work]
  compact().commit: [attempts, left_fast_path, manifests_read, manifests_reused,
    manifests_written]
  compact().leading_to(): [later, later at 0, requires later]
  compact().partitions[]: [bytes_after, bytes_before, conflict, files_after,
    files_before, key, refused, sizes, skipped, snapshot_id, work]
  compact().partitions[].work: [bytes_added, bytes_copied, bytes_not_copied,
    bytes_removed, files_added, files_removed, groups, peak_fan_in, peak_memory_bytes,
    rewrite_seconds, rows_deduplicated, rows_deleted, rows_read, rows_written,
    runs, size_changes]
  compact().work: [bytes_added, bytes_copied, bytes_not_copied, bytes_removed,
    files_added, files_removed, groups, peak_fan_in, peak_memory_bytes, rewrite_seconds,
    rows_deduplicated, rows_deleted, rows_read, rows_written, runs, size_changes]
  maintain(): [bytes_freed, dry_run, expiry, files_freed, manifests, orphans,
    peak_memory_bytes, seconds, table, warnings]
  maintain().expiry: [files, refs, size_bytes, snapshot_ids]
  maintain().manifests: [after, before, commit, snapshot_id]
  maintain().manifests.commit: [attempts, left_fast_path, manifests_read,
    manifests_reused, manifests_written]
  maintain().orphans: [files, size_bytes]
  plan(): [columns, groups, kind, memory, partitions, peak_fan_in, runs, table,
    target_file_bytes, warnings]
  plan().groups[]: [index, locations, partition, rows, runs, size_bytes, sizes,
    target_file_bytes]
  plan().memory: [budget_bytes, expected_peak_bytes, groups_at_once, limits]
  plan().partitions[]: [as_report, files, groups, key, quiet_at, reason, refused,
    rows, size_bytes, sizes, small_files]
  plan().partitions[].as_report(): [requires nothing]
  plan().partitions[].groups[]: [index, locations, partition, rows, runs,
    size_bytes, sizes, target_file_bytes]
  prepare(): [commit, discard, plan]
  prepare().commit(): [requires nothing]
  prepare().discard(): [requires nothing]
runs:
  commit request: [tag compaction/table=db.events, tag dagster/sensor_name=commit_sensor__test__compaction]
  compaction__test__db__events: [day=1]
  compaction__test__db__odd: [city=, city=%20ü%20, city=%2E.., city=%6Eull,
    city=50%25 %5Bx%5D%2C y%7Cz, city=a%2Fb%3Dc, 'city=a%2Fb%3Dc/at_day=2026-01-02/id_bucket_4=3/seen=2026-01-02T03:00:00',
    city=null, unpartitioned]
  compaction__test__logs: [100%25%2C%5Bü%5D, day=1/a b]
  db/events/compacted AssetMaterialization: [bytes_after=Int, bytes_before=Int,
    bytes_copied=Int, bytes_not_copied=Json, commit_attempts=Int, commit_seconds=Float,
    file_sizes=Markdown, files_after=Int, files_before=Int, manifests_read=Int,
    manifests_reused=Int, manifests_written=Int, mean_file_bytes_after=Int,
    peak_fan_in=Int, rewrite_seconds=Float, rows_deduplicated=Int, rows_deleted=Int,
    rows_rewritten=Int, snapshot_id=Text, sorted_runs=Int, step_peak_memory_bytes=Int,
    summary=Text]
  db/events/compacted file_sizes: [files=Int, fragmented_partitions=Int, mean_file_bytes=Int,
    partitions=Int, small_files=Int, target_file_bytes=Int]
  db/events/compacted rows_kept: [rows_deduplicated=Int, rows_deleted=Int,
    rows_in_new_files=Int, rows_in_old_files=Int]
  db/events/maintained AssetMaterialization: [bytes_freed=Int, files_freed=Int,
    manifests_after=Int, manifests_before=Int, orphans_removed=Int, seconds=Float,
    snapshots_expired=Int, summary=Text]
  db/events/maintained AssetObservation: [first_files=Json, summary=Text]
  db/events/rewritten AssetMaterialization: [bytes_after=Int, bytes_before=Int,
    bytes_copied=Int, bytes_not_copied=Json, file_sizes=Markdown, files_after=Int,
    files_before=Int, mean_file_bytes_after=Int, peak_fan_in=Int, rewrite_seconds=Float,
    rows_deduplicated=Int, rows_deleted=Int, rows_rewritten=Int, snapshot_id=Text,
    sorted_runs=Int, step_peak_memory_bytes=Int, summary=Text]
  rewrite request: [tag compaction/table=db.events, tag dagster/sensor_name=rewrite_sensor__test__compaction]
stored_keys:
  folder staged: [content=dict, crc32=number, format_version=number, version 1]
  folder staged.content: [groups=list, rewrite=dict]
  folder staged.content.groups[]: [group=dict, notes=str, outputs=list, work=dict]
  folder staged.content.groups[].group: [index=number, locations=list, mark=str,
    notes=dict, partition=str, rows=number, runs=number, size_bytes=number,
    sizes=list, target_file_bytes=number]
  folder staged.content.groups[].group.notes: [folder=str, group=str, group_files=number,
    id=str, inputs=dict, parts=list]
  folder staged.content.groups[].group.notes.inputs.*: [modified_at=number,
    size_bytes=number, version=str]
  folder staged.content.groups[].outputs[]: [location=str, notes=dict, rows=number,
    size_bytes=number]
  folder staged.content.groups[].work: [bytes_added=number, bytes_copied=number,
    bytes_not_copied=dict, bytes_removed=number, files_added=number, files_removed=number,
    groups=number, peak_fan_in=number, peak_memory_bytes=number, rewrite_seconds=number,
    rows_deduplicated=number, rows_deleted=number, rows_read=number, rows_written=number,
    runs=number, size_changes=list]
  folder staged.content.rewrite: [all_or_nothing=bool, branch=str, changes_rows=bool,
    id=str, notes=dict, output_folders=list, owner=dict, partitions=dict,
    started_at=number, target_id=str]
  folder staged.content.rewrite.owner: [machine=str, process_id=number, process_started_at=number,
    run_id]
  folder staged.content.rewrite.partitions.*: [files=number, size_bytes=number,
    sizes=list]
  folder staging: [ID.staged.json]
  journal: [content=dict, crc32=number, format_version=number, version 1]
  journal.content: [batches=list, group=str, state=str]
  journal.content.batches[]: [id=str, inputs=dict, outputs=list]
  journal.content.batches[].inputs.*: [modified_at=number, size_bytes=number,
    version=str]
  journal.content.batches[].outputs[]: [name=str, size_bytes=number, temporary=str]
  stamp: [batch=str, format_version=number, mark=str, parts=list, version 1]
  summary: [added-data-files, added-files-size, added-records, changed-partition-count,
    compaction-assets.rewrites, deleted-data-files, deleted-records, manifests-created,
    manifests-kept, manifests-replaced, removed-delete-files, removed-equality-delete-files,
    removed-equality-deletes, removed-files-size, removed-position-delete-files,
    removed-position-deletes]
  table intent-N: [content, crc32=number, format_version=number, version 1]
  table staged: [content=dict, crc32=number, format_version=number, version 1]
  table staged.content: [groups=list, rewrite=dict]
  table staged.content.groups[]: [group=dict, notes=str, outputs=list, work=dict]
  table staged.content.groups[].group: [index=number, locations=list, mark=str,
    notes=dict, partition=str, rows=number, runs=number, size_bytes=number,
    sizes=list, target_file_bytes=number]
  table staged.content.groups[].group.notes: [base_sequence_number=number,
    deletes=list, format_version=number, inputs=list]
  table staged.content.groups[].outputs[]: [location=str, notes=dict, rows=number,
    size_bytes=number]
  table staged.content.groups[].outputs[].notes: [metrics=dict, schema_id=number,
    sort_order_id]
  table staged.content.groups[].outputs[].notes.metrics: [column_sizes=dict,
    lower_bounds=dict, null_value_counts=dict, split_offsets=list, upper_bounds=dict,
    value_counts=dict]
  table staged.content.groups[].work: [bytes_added=number, bytes_copied=number,
    bytes_not_copied=dict, bytes_removed=number, files_added=number, files_removed=number,
    groups=number, peak_fan_in=number, peak_memory_bytes=number, rewrite_seconds=number,
    rows_deduplicated=number, rows_deleted=number, rows_read=number, rows_written=number,
    runs=number, size_changes=list]
  table staged.content.rewrite: [all_or_nothing=bool, branch=str, changes_rows=bool,
    id=str, notes=dict, output_folders=list, owner=dict, partitions=dict,
    started_at=number, target_id=str]
  table staged.content.rewrite.notes: [base_snapshot_id=number, entries=list,
    format_version=number, last_sequence_number=number, manifests=list, whole_partitions=list]
  table staged.content.rewrite.owner: [machine=str, process_id=number, process_started_at=number,
    run_id]
  table staged.content.rewrite.partitions.*: [files=number, size_bytes=number,
    sizes=list]
  table staging: [ID.intent-N.json, ID.staged.json, ID.started.json]
  table started: [content=dict, crc32=number, format_version=number, version 1]
  table started.content: [all_or_nothing=bool, branch=str, changes_rows=bool,
    id=str, notes=dict, output_folders=list, owner=dict, partitions=dict,
    started_at=number, target_id=str]
  table started.content.notes: [base_snapshot_id=number, entries=list, format_version=number,
    last_sequence_number=number, manifests=list, whole_partitions=list]
  table started.content.owner: [machine=str, process_id=number, process_started_at=number,
    run_id]
  table started.content.partitions.*: [files=number, size_bytes=number, sizes=list]
