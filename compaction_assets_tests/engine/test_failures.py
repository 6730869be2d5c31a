import errno
import io
import tempfile
from itertools import count

import pytest
from pyiceberg.transforms import IdentityTransform

from compaction_assets import CompactionError, InvalidPolicyError, Policy, compact, plan
from compaction_assets.engine.sorter import Sorter
from compaction_assets_tests.engine import model

DESCENDING = Policy(strategy="sort", sort_by="id desc", verify="content")


def scratch_disk(monkeypatch, folder, write):
    """Real scratch files, whose system calls to write go through `write(plain_write, data)`."""
    numbers = count()

    class File(io.FileIO):
        def write(self, data):
            return write(super().write, bytes(data))

    def create(*, buffering=-1, **_):
        file = File(folder / f"scratch-{next(numbers)}", "w+")
        return io.BufferedRandom(file) if buffering else file

    monkeypatch.setattr(tempfile, "TemporaryFile", create)


@pytest.mark.parametrize("room", [0, 3000])
@pytest.mark.parametrize("policy", [DESCENDING, Policy(deduplicate_by="city", latest_by="id")])
def test_full_scratch_disk_is_named_and_nothing_changes(
    lake, cramped, monkeypatch, tmp_path, policy, room
):
    table, written = lake.fragmented(rows=200), []

    def write(plain_write, data):
        if sum(written) + len(data) > room:
            raise OSError(errno.ENOSPC, "No space left on device")
        written.append(len(data))
        return plain_write(data)

    scratch_disk(monkeypatch, tmp_path, write)

    with lake.unchanged(table), pytest.raises(CompactionError, match=r"No space left.*TMPDIR"):
        compact(table, policy)


def test_nearly_full_scratch_disk_that_takes_part_of_a_write_loses_nothing(
    lake, cramped, monkeypatch, tmp_path
):
    table = lake.fragmented(rows=200)
    scratch_disk(monkeypatch, tmp_path, lambda plain_write, data: plain_write(data[:100]))

    compact(table, DESCENDING)

    assert [row["id"] for row in lake.rows(table)] == list(range(999, -1, -1))


def test_content_check_catches_a_merge_that_swaps_one_row_for_another(lake, monkeypatch):
    table, merged = lake.fragmented(), Sorter.merged

    def faulty(sorter, runs):
        return (batch.take([0, *range(len(batch) - 1)]) for batch in merged(sorter, runs))

    monkeypatch.setattr(Sorter, "merged", faulty)

    with lake.unchanged(table), pytest.raises(CompactionError, match="Sorting gave"):
        compact(table, DESCENDING)


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "sort"},
        {"strategy": "sort", "sort_by": "missing"},
        {"strategy": "sort", "sort_by": "id downwards"},
        {"strategy": "sort", "sort_by": "tags"},
        {"strategy": "sort", "sort_by": "bucket(id)"},
        {"strategy": "sort", "sort_by": "bucket(0, id)"},
        {"strategy": "zorder", "sort_by": "id, tags.element"},
        {"deduplicate_by": "box", "latest_by": "id"},
        {"deduplicate_by": "id", "latest_by": "missing"},
    ],
    ids=str,
)
def test_unknown_or_unsortable_column_is_refused_with_the_choices(lake, options):
    table = lake.create(model.schema_of(["text", "box.size"]))

    with pytest.raises(InvalidPolicyError, match=r"Choose from id, text, box\.size\.$"):
        compact(table, Policy(**options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategy": "sort", "sort_by": "day(city)"}, "does not apply to string"),
        ({"strategy": "sort", "sort_by": f"bucket({2**40}, id)"}, "Cannot sort by bucket"),
        ({"strategy": "zorder", "sort_by": ["id"] * 9}, "at most 8 columns"),
        ({"sort_by": "id"}, "needs a strategy"),
        ({"deduplicate_by": "id"}, "latest_by together"),
    ],
)
def test_order_that_cannot_be_had_is_refused_by_plan(lake, options, message):
    with pytest.raises(InvalidPolicyError, match=message):
        plan(lake.create(), Policy(**options))


def test_column_whose_name_looks_like_an_expression_is_taken_by_its_name(lake):
    table = lake.fragmented()
    with table.update_schema() as schema:
        schema.rename_column("id", "day(x) desc")
    with table.update_sort_order() as order:
        order.desc("city", IdentityTransform())

    compact(table, Policy(strategy="sort", sort_by="day(x) desc"))

    assert lake.read(table)[0].column(0).to_pylist() == list(range(15))
