import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO

from compaction_assets import InvalidPolicyError
from compaction_assets.parquet.limits import MIB, Limits
from compaction_assets.parquet.read.reader import scan
from compaction_assets.parquet.read.source import ColumnMapping, Source
from compaction_assets.parquet.write.row_group import _one_dictionary

LIMITS = Limits(batch_bytes=MIB // 4, work_bytes=8 * MIB)
SKEWED = ["a"] * 200_000 + ["b" * 20_000] * 500


def read(folder, values, **options):
    path = folder / "input.parquet"
    pq.write_table(pa.table({"text": values}), path, compression="zstd", **options)
    source = Source(
        location=str(path),
        size_bytes=path.stat().st_size,
        rows=len(values),
        map_columns=lambda _: [ColumnMapping(0, lambda array, _: array)],
    )
    return [
        arrays[0] for batches in scan(PyArrowFileIO(), [source], LIMITS) for _, arrays in batches
    ]


@pytest.mark.parametrize("use_dictionary", [False, True])
def test_long_values_after_many_short_ones_still_come_in_small_batches(tmp_path, use_dictionary):
    batches = read(
        tmp_path, SKEWED, use_dictionary=use_dictionary, write_batch_size=10, data_page_size=2**16
    )

    assert pa.concat_arrays(batches).to_pylist() == SKEWED
    assert max(batch.nbytes for batch in batches) < 8 * LIMITS.batch_bytes


def test_one_page_too_large_is_refused_among_many_small_ones(tmp_path):
    with pytest.raises(InvalidPolicyError, match=r"input\.parquet are too large"):
        read(tmp_path, ["a"] * 5_000 + ["b" * 8 * MIB], use_dictionary=False, max_rows_per_page=50)


def test_footer_too_large_is_refused(tmp_path):
    with pytest.raises(InvalidPolicyError, match=r"input\.parquet are too large"):
        read(tmp_path, ["a"] * 2_000, row_group_size=1)


@pytest.mark.parametrize("spare_bytes", [0, MIB])
@pytest.mark.parametrize("parts", [[["a", None, "b"], [None], ["c", "b"]], [[None], [None]]])
def test_dictionaries_are_joined_alike_with_and_without_spare_memory(parts, spare_bytes):
    dense = [pa.array(part, pa.large_string()) for part in parts]
    arrays = [*(array.dictionary_encode() for array in dense), dense[0]]
    arrays.append(arrays[0].slice(1))

    joined = _one_dictionary(arrays, spare_bytes)

    assert joined.to_pylist() == [v for part in (*parts, parts[0], parts[0][1:]) for v in part]
    assert all(chunk.dictionary == joined.chunk(0).dictionary for chunk in joined.chunks)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("use_dictionary", [False, True])
def test_long_lists_among_short_ones_shrink_only_their_own_batches(
    tmp_path, version, use_dictionary
):
    short, long = [[1.0], [], None] * 30_000, [[float(n) for n in range(5_000)]] * 200
    values = [*short, *long, *short]
    options = {"data_page_version": version, "data_page_size": 2**14, "write_batch_size": 64}

    batches = read(tmp_path, values, use_dictionary=use_dictionary, **options)

    assert pa.concat_arrays(batches).to_pylist() == values
    assert max(batch.nbytes for batch in batches) < 8 * LIMITS.batch_bytes
    assert len(batches) < 200
