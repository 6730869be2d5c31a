"""Give a nested column back the layout that its inputs had.

Old layouts of lists and maps store the same pages as today's, under other groups. Some readers
know only those, and DuckDB takes one of them for another type than it does its modern form.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from compaction_assets.parquet.format import structs
from compaction_assets.parquet.format.leaves import leaves_by_column
from compaction_assets.parquet.format.structs import SchemaElement

Elements = tuple[SchemaElement, ...]
"""Those of one top-level column."""


def by_column(schema: Sequence[SchemaElement]) -> Iterator[Elements]:
    start, unseen = 1, 1
    for end, element in enumerate(schema[1:], 2):
        unseen += (element.num_children or 0) - 1
        if not unseen:
            yield tuple(schema[start:end])
            start, unseen = end, 1


def restored(written: Elements, stored: Elements) -> Elements:
    """The written leaves under the stored groups, if their levels then mean the same."""
    if not stored or _levels(written) != _levels(stored):
        return written
    leaves = (element for element in written if not element.num_children)
    return tuple(
        e
        if e.num_children
        else replace(next(leaves), name=e.name, repetition_type=e.repetition_type)
        for e in stored
    )


def _levels(column: Elements) -> list[list[int | None]]:
    (leaves,) = leaves_by_column([SchemaElement(name=b"", num_children=1), *column])
    return [[step for step in leaf.repetitions if step != structs.REQUIRED] for leaf in leaves]
