import numpy as np
import pyarrow as pa
import pytest

from compaction_assets.engine.ordering import SortKey, sorting_indices
from compaction_assets.engine.packed_sort import fast_sorting_indices


def _column(random, rows):
    kind = np.iinfo(random.choice(["int8", "int32", "int64", "uint64"]))
    width = min(2 ** int(random.integers(kind.bits + 1)) - 1, kind.max - kind.min)
    least = [kind.min, kind.max - width, max(kind.min, -(width // 2) - 1)][random.integers(3)]
    choices = random.integers(least, least + width, 2 * rows, kind.dtype, endpoint=True)
    values = choices[random.integers(random.choice([2, len(choices)]), size=rows)]
    column = pa.array(values, mask=random.random(rows) < random.choice([0, 0, 0, 0.1]))
    return column.cast("string") if random.random() < 0.1 else column


@pytest.mark.parametrize("rows", [1, 2, 8, 255, 256])
def test_packed_keys_sort_as_arrow_sorts_them(rows):
    random = np.random.default_rng(rows)
    for _ in range(400):
        columns = [_column(random, rows) for _ in range(random.integers(1, 4))]
        keys = [SortKey(0, descending=random.random() < 0.5) for _ in columns]
        assert fast_sorting_indices(keys, columns).equals(sorting_indices(keys, columns))
