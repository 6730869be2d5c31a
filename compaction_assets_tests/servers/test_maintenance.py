"""All three steps on S3, behind a proxy that makes each request slow."""

import pyarrow as pa
import pytest
from pyarrow import fs

from compaction_assets import maintain
from compaction_assets_tests.kit.clients import open_catalog, s3_filesystem
from compaction_assets_tests.kit.servers.delay_proxy import delay_proxy
from compaction_assets_tests.kit.servers.s3_server import BUCKET, s3_properties

pytestmark = pytest.mark.servers

FOLDER = f"{BUCKET}/maintained"
PARTITIONS = ORPHANS = 40


def test_every_step_works_on_s3_and_deletes_go_in_batches(s3_port, tmp_path):
    s3 = s3_filesystem(s3_properties(s3_port))

    def catalog(port):
        return open_catalog(tmp_path / "catalog.db", f"s3://{FOLDER}", **s3_properties(port))

    def stored():
        found = s3.get_file_info(fs.FileSelector(FOLDER, recursive=True))
        return {f"s3://{info.path}": info.size for info in found if info.is_file}

    direct, rows = catalog(s3_port), pa.table({"id": range(PARTITIONS)})
    direct.create_namespace("db")
    table = direct.create_table("db.t", rows.schema)
    with table.update_spec() as spec:
        spec.add_identity("id")
    table.append(rows)
    replaced = {task.file.file_path for task in table.scan().plan_files()}
    table.overwrite(rows)
    table.append(rows)
    strays = {f"{table.location()}/data/id=0/failed-{n}.parquet" for n in range(ORPHANS)}
    for location in strays:
        with s3.open_output_stream(location.removeprefix("s3://")) as stream:
            stream.write(b"PAR1")
    before = stored()

    with delay_proxy(s3_port, 0.05) as proxy:
        distant = catalog(proxy.server_address[1]).load_table("db.t")
        merged = maintain(distant, rewrite_manifests=True).manifests
        expiry = maintain(distant, expire_older_than="0s").expiry
        orphans = maintain(distant, orphans_older_than="0s", allow_recent_orphans=True).orphans

    assert (merged.before, merged.after) == (2, 1)
    assert {path for path in expiry.files if path.endswith(".parquet")} == replaced
    assert set(orphans.files) == strays
    removed = before.keys() - stored().keys()
    assert removed == {*expiry.files, *orphans.files}
    assert expiry.size_bytes + orphans.size_bytes == sum(map(before.get, removed))
    assert "DELETE" not in proxy.most_at_once
    assert proxy.most_at_once["POST"] == 1
    ids = direct.load_table("db.t").scan().to_arrow()["id"].to_pylist()
    assert sorted(ids) == sorted(2 * list(range(PARTITIONS)))
