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


@pytest.mark.usefixtures("either_decoder")
@pytest.mark.parametrize(("rows", "distinct"), [(20, 20), (500, 500), (20_000, 10)], ids=str)
@pytest.mark.parametrize(("start", "length"), [("é", 500), ("e", 2)], ids=["long", "short ASCII"])
def test_text_that_is_not_utf8_does_not_join_sound_text(tmp_path, rows, distinct, start, length):
    for n in range(3):
        text = [f"{start} {n} {row % distinct:04} " + "x" * length for row in range(rows)]
        options = {"use_dictionary": distinct < rows, "compression": "none"}
        pq.write_table(pa.table({"text": text}), tmp_path / f"{n}.parquet", **options)
    sound = (path := tmp_path / "1.parquet").read_bytes()
    path.write_bytes(sound.replace(b" 0007 xx", b" 0007 \xff\xff", 1))

    with pytest.raises(CompactionError, match=r"Cannot use .*1\.parquet.*not UTF-8"):
        compact(tmp_path)

    path.write_bytes(sound)
    assert compact(tmp_path).work.rows_written == 3 * rows
