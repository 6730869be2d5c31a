"""A table's sorted outputs declare their order in every row group."""

import pyarrow.parquet as pq
import pytest

from compaction_assets import Policy, compact
from compaction_assets_tests.kit.lake import local
from compaction_assets_tests.parquet.page_indexes import check_page_index


@pytest.mark.parametrize(
    ("strategy", "sort_by", "declared"),
    [
        ("sort", ["city", "id desc nulls last"], [("city", False, True), ("id", True, False)]),
        ("sort", ["city", "truncate(4, id)", "id"], [("city", False, True)]),
        ("sort", ["truncate(4, id)", "city"], []),
        ("zorder", ["city", "id"], []),
    ],
)
def test_the_keys_before_the_first_transform_are_declared(lake, strategy, sort_by, declared):
    table = lake.fragmented(properties={"write.parquet.row-group-limit": "10"})

    compact(table, Policy(strategy=strategy, sort_by=sort_by))

    [location] = lake.locations(table)
    footer = pq.read_metadata(local(location))
    names = footer.schema.names
    for number in (0, 1):
        found = footer.row_group(number).sorting_columns
        assert [(names[c.column_index], c.descending, c.nulls_first) for c in found] == declared
    assert all(check_page_index(local(location))["id"])
