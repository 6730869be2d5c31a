"""A page that would not decode is never copied into the file that replaces sound ones."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets import CompactionError, compact
from compaction_assets_tests.parquet.files import Dissected

ROWS = 5_000


def write_three(folder, codec):
    for n in range(3):
        random = np.random.default_rng(n)
        rows = pa.table({"text": [random.bytes(20).hex() for _ in range(ROWS)]})
        options = {"use_dictionary": False, "compression": codec, "data_page_version": "1.0"}
        pq.write_table(rows, folder / f"{n}.parquet", **options)
    return sorted(folder.iterdir())


@pytest.fixture(params=["pyarrow", "compiled"])
def either_decoder(request):
    if request.param == "compiled":
        request.getfixturevalue("small_jobs_are_transcoded")


@pytest.mark.usefixtures("either_decoder")
@pytest.mark.parametrize("codec", ["zstd", "snappy", "gzip"])
def test_sound_files_stay_when_a_neighbours_page_is_overwritten(tmp_path, codec):
    paths = write_three(tmp_path, codec)
    [chunk] = Dissected.of(paths[1]).chunks
    with paths[1].open("r+b") as file:
        file.seek((chunk.start + chunk.end) // 2)
        file.write(b"\xff" * 64)
    with pytest.raises((OSError, pa.ArrowException)):
        pq.read_table(paths[1])
    before = [path.read_bytes() for path in paths]

    with pytest.raises(CompactionError, match=r"Cannot use .*1\.parquet"):
        compact(tmp_path)

    assert [path.read_bytes() for path in sorted(tmp_path.glob("*.parquet"))] == before


@pytest.mark.usefixtures("either_decoder")
def test_sound_pages_are_still_copied(tmp_path):
    rows = pa.concat_tables(map(pq.read_table, write_three(tmp_path, "zstd")))

    report = compact(tmp_path)

    assert report.work.bytes_not_copied == {}
    assert [pq.read_table(path) for path in tmp_path.glob("*.parquet")] == [rows]
