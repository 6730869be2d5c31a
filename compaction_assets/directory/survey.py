"""What the footers of some files say, each alone and all together."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from compaction_assets.directory import footers
from compaction_assets.directory.footers import Stamp
from compaction_assets.directory.schema import key_values, range_index, reconciling, shapes
from compaction_assets.directory.schema.range_index import RangeIndex
from compaction_assets.directory.schema.reconciling import Contents
from compaction_assets.directory.schema.shapes import Column, Shape
from compaction_assets.directory.stores.store import Store, name_of
from compaction_assets.errors import describe
from compaction_assets.parquet.format.footer import parse_footer
from compaction_assets.parquet.format.structs import FileMetaData

_REMEMBERED_LAYOUTS = 8


@dataclass(frozen=True, eq=False)
class Layout:
    """Files of one schema mostly share one of these, so that work on it is done once."""

    shape: Shape
    has_field_ids: bool
    _indexed: dict[str, "Layout"] = field(default_factory=dict, init=False)

    def with_index(self, index: RangeIndex, origin: str) -> "Layout":
        """With a last column that the file does not store."""
        if index.name not in self._indexed:
            self._indexed[index.name] = replace(self, shape=(*self.shape, index.column(origin)))
        return self._indexed[index.name]

    @cached_property
    def numbers(self) -> list[tuple[int, Column]]:
        return list(reconciling.places_of(self.shape))

    @cached_property
    def flat_leaf(self) -> int | None:
        """The place among the leaves of one that has a value, or a null, for each row."""
        place = 0
        for column in self.shape:
            if column.leaf:
                return place
            place += len([*column.leaves()])
        return None

    @cached_property
    def paths(self) -> frozenset[str]:
        return frozenset(self.ordered_paths)

    @cached_property
    def ordered_paths(self) -> list[str]:
        return [path for column in self.shape for path, _ in column.leaves()]


@dataclass(frozen=True, slots=True)
class Described:
    name: str
    rows: int
    layout: Layout
    entries: dict[bytes, bytes]
    stamp: Stamp | None
    bloom_filtered: frozenset[str]
    """The paths of the leaves that have a Bloom filter in some row group."""
    contents: Contents
    index: RangeIndex | None


class Describer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._recent: list[tuple[Any, Layout]] = []

    def describe(self, location: str) -> Described:
        """Raises `ValueError`, with the reason, for a file that must be left alone."""
        tail = footers.read_tail(self._store, location)
        footer = parse_footer(tail)
        if any(chunk.file_path for group in footer.row_groups for chunk in group.columns):
            raise ValueError("it only describes other files")
        try:
            layout = self._layout(footer, tail, name_of(location))
        except (pa.ArrowException, OSError) as error:
            raise ValueError(describe(error)) from error
        entries, rows = footers.key_values(footer), _count_rows(footer, layout)
        if index := range_index.named_in(entries, layout.shape, rows):
            layout, entries = layout.with_index(index, name_of(location)), index.as_stored(entries)
        key_values.check(entries)
        filtered = frozenset(
            path
            for group in footer.row_groups
            for path, chunk in zip(layout.ordered_paths, group.columns, strict=False)
            if chunk.meta_data and chunk.meta_data.bloom_filter_offset
        )
        stamp = footers.stamp_of(footer)
        contents = reconciling.contents_of(footer, layout.numbers)
        return Described(name_of(location), rows, layout, entries, stamp, filtered, contents, index)

    def _layout(self, footer: Any, tail: memoryview, origin: str) -> Layout:
        # Polars follows the declared types, even where pyarrow shows two of them alike.
        stored = footer.schema, footers.declared_schema(footer).serialize()
        for known, layout in self._recent:
            if known == stored:
                return layout
        shown = pq.ParquetFile(pa.BufferReader(tail)).schema_arrow
        # Some writers store -1 for none.
        ids = (e.field_id for e in footer.schema[1:] if e.field_id is not None)
        layout = Layout(shapes.shape_of(footer, shown, origin), any(n >= 0 for n in ids))
        self._recent = [(stored, layout), *self._recent[: _REMEMBERED_LAYOUTS - 1]]
        return layout


def _count_rows(footer: FileMetaData, layout: Layout) -> int:
    """From the row groups, as readers do: an old parquet-rs left the footer's own count at 0."""
    for group in footer.row_groups:
        place = layout.flat_leaf or 0
        meta = group.columns[place].meta_data if place < len(group.columns) else None
        values = meta.num_values if meta else group.num_rows
        is_exact = layout.flat_leaf is not None or not group.num_rows
        if group.num_rows < 0 or (is_exact and values != group.num_rows):
            raise ValueError(f"a row group of {group.num_rows:,} rows has {values:,} values")
    rows: int = sum(group.num_rows for group in footer.row_groups)
    if footer.num_rows > rows:
        raise ValueError(f"its footer counts {footer.num_rows:,} rows, and its row groups {rows:,}")
    return rows


class Union:
    """Adding a file that does not go with the others raises `ClashError`."""

    def __init__(self) -> None:
        self.shape: Shape = ()
        self.key_values = key_values.KeyValues()
        self._last: tuple[Layout, dict[bytes, bytes]] | None = None
        self._contents = Contents()

    def add(self, file: Described) -> None:
        contents = self._contents | file.contents
        if not self._last or self._last[0] is not file.layout or contents != self._contents:
            ours, own = (self.shape, self._contents), (file.layout.shape, file.contents)
            if self.shape and self.shape != file.layout.shape:
                self.shape = shapes.united(
                    reconciling.adapted(*ours, *own), reconciling.adapted(*own, *ours)
                )
            else:
                self.shape = self.shape or file.layout.shape
        self._contents = contents
        if self._last != (file.layout, file.entries):
            self.key_values.add(file.entries, file.layout.shape, file.name)
        self._last = file.layout, file.entries
