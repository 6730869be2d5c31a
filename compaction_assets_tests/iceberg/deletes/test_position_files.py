import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets.iceberg.deletes.position_deletes import rows_deleted_by_position
from compaction_assets.iceberg.manifests.entries import POSITION_DELETES, Entry
from compaction_assets.parquet.limits import Limits
from compaction_assets.storage import DiskFileIO


@pytest.mark.parametrize("text", [pa.string(), pa.large_string(), pa.binary()], ids=str)
@pytest.mark.parametrize(
    "order", [("file_path", "pos", "row"), ("pos", "file_path"), ("row", "pos", "file_path")]
)
def test_columns_are_found_wherever_they_are(tmp_path, order, text):
    columns = {
        "file_path": pa.array(["a", "b", "elsewhere"], text),
        "pos": pa.array([1, 2, 3], pa.int32()),
        "row": [{"file_path": "b", "pos": 0}] * 3,
    }
    path = tmp_path / "deletes.parquet"
    pq.write_table(pa.table(columns).select(order), path, row_group_size=2)
    inputs = [Entry("", name, 1, 10, 0, (), 1, 1) for name in "ab"]
    delete = Entry("", str(path), path.stat().st_size, 3, 0, (), 2, 2, content=POSITION_DELETES)

    assert list(rows_deleted_by_position(DiskFileIO(), inputs, [delete], Limits())) == [1, 12]
