import pytest
from pyiceberg.schema import Schema
from pyiceberg.types import ListType, LongType, NestedField, StructType

from compaction_assets import InvalidPolicyError, Policy, UnsupportedTableError, compact, plan
from compaction_assets.iceberg import columns
from compaction_assets.parquet.limits import Limits


def nested(depth, wrap):
    kind = LongType()
    for level in range(depth):
        kind = wrap(level + 2, kind)
    return Schema(NestedField(1, "deep", kind))


def in_struct(field_id, kind):
    return StructType(NestedField(field_id, "x", kind))


def in_list(field_id, kind):
    return ListType(field_id, kind, element_required=False)


def test_too_small_a_budget_is_refused_before_anything_is_written(lake):
    table = lake.fragmented()

    with lake.unchanged(table), pytest.raises(InvalidPolicyError, match=r"at least \d+MiB"):
        compact(table, Policy(memory_budget="64MiB"))


@pytest.mark.parametrize(
    ("wrap", "around"), [(in_struct, lambda v: {"x": v}), (in_list, lambda v: [v])]
)
def test_nesting_at_the_limit_is_rewritten(lake, wrap, around):
    table, value = lake.create(nested(columns.MAX_DEPTH, wrap)), 7
    for _ in range(columns.MAX_DEPTH):
        value = around(value)
    lake.append(table, [[{"deep": value}]] * 5)

    compact(table)

    assert len(lake.files(table)) == 1
    assert lake.rows(table) == [{"deep": value}] * 5


def test_nesting_past_the_limit_is_refused(lake):
    table = lake.create(nested(columns.MAX_DEPTH + 1, in_struct))

    with pytest.raises(
        UnsupportedTableError, match="nests 'deep' 41 levels deep, and the limit is 40"
    ):
        plan(table)


def test_column_limit_is_100000():
    leaf = columns.Leaf(1, "id", "long", is_repeated=False, depth=0)

    columns.refuse_beyond_limits([leaf] * 100_000)
    with pytest.raises(UnsupportedTableError, match="100,001 columns, and the limit is 100,000"):
        columns.refuse_beyond_limits([leaf] * 100_001)


def test_columns_within_structs_count_towards_the_limit(lake, monkeypatch):
    monkeypatch.setattr(columns, "MAX_COLUMNS", 2)
    fields = (NestedField(number, f"c{number}", LongType()) for number in (2, 3, 4))
    table = lake.create(Schema(NestedField(1, "all", StructType(*fields))))

    with pytest.raises(UnsupportedTableError, match="has 3 columns"):
        plan(table)


def test_file_ends_before_its_footer_outgrows_the_budget(lake, monkeypatch):
    table = lake.fragmented(rows=8, properties={"write.parquet.row-group-limit": "2"})
    monkeypatch.setattr(Limits, "footer_bytes", 10_000)

    compact(table)

    assert len(lake.files(table)) == 4
    assert lake.ids(table) == list(range(40))
