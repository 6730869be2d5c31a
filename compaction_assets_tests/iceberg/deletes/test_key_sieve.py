from random import Random

import numpy as np
import pyarrow as pa
import pytest

from compaction_assets.iceberg.deletes.key_sieve import KeySieve, taken

TYPES = [pa.int32(), pa.int64(), pa.date32(), pa.time64("us"), pa.timestamp("ns", "UTC")]


def columns_of(keys, kind):
    """Sliced, so that each has an offset."""
    firsts, seconds = zip((7, 7), *keys, strict=True)
    stored = pa.array(firsts, f"int{kind.bit_width}").view(kind)
    return [stored[1:], pa.array(map(str, seconds))[1:], pa.array(seconds, pa.int64())[1:]]


@pytest.mark.parametrize("kind", TYPES, ids=str)
def test_every_row_that_matches_passes_and_few_others_do(kind):
    random = Random(0)
    rows = [(random.randrange(-(2**31), 2**31), random.randrange(3)) for _ in range(2_000)]
    deleted = sorted(random.sample(range(len(rows)), 100))
    keys = [rows[at] for at in deleted]
    sieve = KeySieve([columns_of(keys[:50], kind), columns_of([(None, 1), *keys[50:]], kind)], 101)

    passing = sieve.passing(columns := columns_of(rows, kind))

    assert set(deleted) <= set(passing)
    assert len(passing) < 500
    assert all(taken(column, passing).equals(column.take(passing)) for column in columns)


@pytest.mark.parametrize("column", [pa.array([1, None]), pa.array(["a", "b"])])
def test_nulls_and_text_are_left_to_the_exact_match(column):
    assert KeySieve([[column]], 2).passing([column]) is None
    assert taken(column, np.array([1])).equals(column[1:])
