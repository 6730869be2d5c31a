"""The floor for any rewrite: the data files' bytes read and written once."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from benchmarks.contenders.runners.job import Job
from compaction_assets_tests.kit.clients import s3_filesystem

job = Job.from_argv()
table_folder = job.metadata_location.removeprefix("s3://").rpartition("/metadata/")[0]
source, copies = f"{table_folder}/data", f"{table_folder}/copies"

if job.storage:
    from pyarrow.fs import FileSelector

    s3 = s3_filesystem(job.storage)

    # Not the server's own copy, which no compactor could use.
    def copy(path: str) -> None:
        with s3.open_input_file(path) as old:
            data = old.read_buffer()
        with s3.open_output_stream(copies + path.removeprefix(source)) as new:
            new.write(data)

    with job.timed_call(), ThreadPoolExecutor(16) as pool:
        found = s3.get_file_info(FileSelector(source, recursive=True))
        list(pool.map(copy, [info.path for info in found if info.is_file]))
else:
    with job.timed_call():
        shutil.copytree(source, copies, copy_function=shutil.copyfile, dirs_exist_ok=True)
