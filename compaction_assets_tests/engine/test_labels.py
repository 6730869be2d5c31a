"""Text with few distinct values is sorted as codes, and comes out as it went in."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from compaction_assets import Policy, compact
from compaction_assets.engine import arranging
from compaction_assets.engine.labels import Labels

FILES, ROWS = 6, 20_000


def write_files(folder, labels_of):
    random, tables = np.random.default_rng(0), []
    for number in range(FILES):
        keys = random.permutation(ROWS) * FILES + number
        labels = [labels_of(number, key) for key in keys.tolist()]
        text = pa.array(labels, pa.string())
        tables.append(pa.table({"key": keys, "text": text, "blob": text.cast(pa.binary())}))
        pq.write_table(tables[-1], folder / f"{number}.parquet")
    return pa.concat_tables(tables).sort_by("key")


def sort(folder, **options):
    compact(folder, Policy(strategy="sort", sort_by="key", verify="content", **options))
    return sorted(folder.glob("*.parquet"))


@pytest.mark.parametrize(
    ("labels_of", "attempts"),
    [
        (lambda file, key: ["", "é", None, "air"][key // 7 % 4], 1),
        (lambda file, key: "late" if key > 100_000 else None, 1),
        (lambda file, key: f"id {key}" if file == 3 else "ship", 2),
        (lambda file, key: f"{file} {key // 6 % 50}" if 0 < file < 5 else "ship", 2),
        (lambda file, key: "x" * 10_000 if file == 2 and key < 9 else "ship", 2),
    ],
    ids=["few", "nulls first", "one file has many", "files add up to many", "one is long"],
)
def test_rows_are_kept_whatever_the_samples_showed(tmp_path, monkeypatch, labels_of, attempts):
    expected, made = write_files(tmp_path, labels_of), []
    monkeypatch.setattr(arranging, "Labels", lambda *given: made.append(given) or Labels(*given))
    monkeypatch.setattr("compaction_assets.engine.sorter._QUICK_RUN_BYTES", 2**19)

    [output] = sort(tmp_path)

    assert pq.read_table(output).equals(expected)
    assert len(made) == 1 + attempts


def test_a_dictionary_holds_only_the_labels_of_its_rows():
    batch = pa.record_batch({"text": pa.array(["a", "b", None, "c"] * 500, pa.large_string())})
    labels = Labels([batch], [0])

    [column] = labels.as_dictionaries(labels.coded(batch)[1:4])

    assert column.dictionary.to_pylist() == ["b", "c"]
    assert column.to_pylist() == ["b", None, "c"]
