"""A workload's table on S3. The cache keeps its objects as files, to fill each new server."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from pyarrow import fs

from benchmarks.workloads.lake import Lake
from benchmarks.workloads.registry import OnS3
from compaction_assets_tests.kit.clients import s3_filesystem
from compaction_assets_tests.kit.servers.delay_proxy import DelayProxy, delay_proxy
from compaction_assets_tests.kit.servers.s3_server import BUCKET, s3_properties, s3_server


class S3Lake(Lake):
    def __init__(self, workload: OnS3, port: int, proxy: DelayProxy) -> None:
        super().__init__(workload)
        self.warehouse = f"s3://{BUCKET}"
        self.storage = s3_properties(proxy.server_address[1])
        self._proxy = proxy
        self._s3 = s3_filesystem(s3_properties(port), allow_delayed_open=True)

    def requests(self) -> int:
        return self._proxy.requests

    def local_path(self, location: str) -> str:
        key = location.removeprefix(f"{self.warehouse}/")
        path = self._files_folder / key
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            fs.copy_files(f"{BUCKET}/{key}", str(path), source_filesystem=self._s3)
        return str(path)

    def _keys(self) -> set[str]:
        found = self._s3.get_file_info(fs.FileSelector(BUCKET, recursive=True))
        return {info.path.removeprefix(f"{BUCKET}/") for info in found if info.is_file}

    def _write_table(self) -> None:
        delay, self._proxy.delay_seconds = self._proxy.delay_seconds, 0
        super()._write_table()
        self._proxy.delay_seconds = delay
        for key in self._keys():
            self.local_path(f"{self.warehouse}/{key}")

    def _restore(self, files: set[Path]) -> None:
        wanted = {path.relative_to(self._files_folder).as_posix() for path in files}
        found = self._keys()
        for key in found - wanted:
            self._s3.delete_file(f"{BUCKET}/{key}")
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self._upload, wanted - found))
        super()._restore(files)

    def _upload(self, key: str) -> None:
        with self._s3.open_output_stream(f"{BUCKET}/{key}", compression=None) as stream:
            stream.write((self._files_folder / key).read_bytes())


@contextmanager
def s3_lake(workload: OnS3) -> Iterator[S3Lake]:
    with s3_server() as port, delay_proxy(port, workload.delay_ms / 1000) as proxy:
        yield S3Lake(workload, port, proxy)
