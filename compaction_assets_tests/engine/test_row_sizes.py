import numpy as np
import pyarrow as pa
import pytest

from compaction_assets.engine.ordering import SortKey
from compaction_assets.engine.row_sizes import pieces, row_bytes
from compaction_assets.engine.sorter import Sorter
from compaction_assets.parquet.limits import MIB, Limits

TEXT = pa.large_string()


@pytest.mark.parametrize(
    ("kind", "holding"),
    [
        (TEXT, lambda text: text),
        (pa.large_list(TEXT), lambda text: [text, None]),
        (pa.large_list(pa.large_list(pa.int8())), lambda text: [[], [0] * len(text)]),
        (pa.struct({"n": pa.int64(), "text": TEXT}), lambda text: {"text": text}),
        (pa.map_(TEXT, TEXT), lambda text: [("key", text)]),
    ],
)
def test_large_row_is_told_from_its_neighbours(kind, holding):
    values = [holding("z" * 900), holding("a"), holding("b" * 5_000), None, holding("")]

    sizes = row_bytes(pa.record_batch({"values": pa.array(values, kind)}).slice(1))

    assert 5_000 <= sizes[1] < 5_100
    assert max(sizes[0], *sizes[2:]) < 100


def test_pieces_cover_every_row_once_and_a_large_row_stands_alone():
    assert list(pieces(np.array([4, 4, 4, 50, 1, 9, 0]), 10)) == [(0, 2), (2, 1), (3, 1), (4, 3)]


def batches_with_one_large_tenant():
    for first in range(0, 20_000, 1_000):
        numbers = np.arange(first, first + 1_000)
        tenants = numbers % 100
        bodies = ["x" * (50_000 if tenant == 7 else 1) for tenant in tenants]
        yield pa.record_batch([tenants, numbers, pa.array(bodies, TEXT)], ["0", "1", "2"])


def sorter(**options):
    limits = Limits(batch_bytes=MIB // 4, work_bytes=100 * MIB)
    return Sorter([SortKey(0), SortKey(0)], limits, 8, lambda _: None, **options)


def test_sorting_brings_large_rows_together_in_small_pieces():
    [run] = sorter().runs_of(batches_with_one_large_tenant())

    assert max(piece.nbytes for piece in run) <= 1.05 * MIB // 4


def test_sorter_spills_sooner_when_memory_is_tight():
    tight = sorter(is_tight=lambda: True)

    runs = tight.runs_of(batches_with_one_large_tenant())

    assert len(runs) > 1
    numbers = pa.concat_batches(list(tight.merged(runs)))["1"].to_pylist()
    assert numbers == sorted(range(20_000), key=lambda number: number % 100)


def test_many_spills_keep_few_files_open():
    limits = Limits(batch_bytes=MIB, work_bytes=10_000)
    tiny = Sorter([SortKey(0), SortKey(0)], limits, 8, lambda _: None)
    batches = (pa.record_batch([[n * 37 % 300], [n]], ["0", "1"]) for n in range(300))

    runs = tiny.runs_of(batches)

    assert len(runs) < 64
    assert pa.concat_batches(list(tiny.merged(runs)))["0"].to_pylist() == list(range(300))
