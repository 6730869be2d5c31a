"""Random tables give the same rows, and sound statistics, whether pages are copied or not.

COMPACTION_PROPERTY_CASES runs more of them.
"""

import os
from collections import Counter
from random import Random

import pyarrow as pa
import pytest

from compaction_assets.parquet.limits import Limits
from compaction_assets.parquet.write import page_copy
from compaction_assets_tests.parquet import random_tables
from compaction_assets_tests.parquet.checks import (
    assert_readers_agree,
    assert_sound_footer,
    assert_sound_metrics,
)
from compaction_assets_tests.parquet.files import merged, rows_in, rows_of
from compaction_assets_tests.parquet.page_indexes import check_page_index

CASES = int(os.environ.get("COMPACTION_PROPERTY_CASES", "40"))

pytestmark = pytest.mark.usefixtures("small_pages_are_copied")


def test_copied_and_encoded_outputs_hold_the_same_rows_under_sound_statistics(
    tmp_path, monkeypatch
):
    relabelled, relabel, seen = [], page_copy._relabelled, Counter()

    def noting(*arguments):
        relabelled.append(relabel(*arguments))
        return relabelled[-1]

    monkeypatch.setattr(page_copy, "_relabelled", noting)
    for seed in range(CASES):
        (folder := tmp_path / str(seed)).mkdir()
        relabelled.clear()
        try:
            copied_share, outputs = check_case(Random(seed), folder)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
        seen["copied"] += copied_share > 0.25
        seen["relabelled"] += any(parts[0] + parts[1] in outputs for _, parts in relabelled)

    assert seen["copied"] >= 0.6 * CASES, seen
    assert seen["relabelled"] >= 0.3 * CASES, seen


def check_case(random, folder):
    required_share, duckdb_share = random.choice([(0, 1), (0, 0.4), (0.4, 0), (0.4, 0), (1, 0)])
    schema = random_tables.random_schema(random, required_share=required_share)
    codec, paths, contents = random.choice(random_tables.CODECS), [], []
    for number in range(random.randint(2, 4)):
        ids = range(1000 * number, 1000 * number + random.choice([1, 8, 65, 150]))
        contents.append(random_tables.random_rows(random, schema, ids))
        path = folder / f"{number}.parquet"
        random_tables.write_at_random(random, path, contents[-1], codec, duckdb_share=duckdb_share)
        paths.append(path)
    options = {
        "codec": codec,
        "row_group_rows": random.choice([None, None, 160]),
        "row_group_bytes": random.choice([2**27, 2**27, 20_000]),
        "page_rows": random.choice([20, 20_000]),
        "target": random.choice([2**30, 2**30, 25_000]),
        "limits": random.choice(
            [Limits(), Limits(threads=2), Limits(batch_bytes=2000, read_ahead_bytes=3000)]
        ),
    }

    copied = merged(schema, paths, **options)
    encoded = merged(schema, paths, copy_pages=False, **options)

    assert rows_in(copied) == rows_in(encoded) == rows_of(*contents)
    assert encoded.bytes_copied == 0
    for file in copied.files + encoded.files:
        assert_sound_footer(schema, file.location)
        assert_sound_metrics(schema, file)
        check_page_index(file.location)
    assert_readers_agree(random, schema, copied, encoded, pa.concat_tables(contents))
    share = copied.bytes_copied / (copied.bytes_copied + sum(copied.bytes_not_copied.values()))
    outputs = b"".join(pa.input_stream(file.location).read() for file in copied.files)
    return share, outputs
