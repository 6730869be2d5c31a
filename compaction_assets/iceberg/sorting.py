"""Turn a policy's columns, or the table's sort order, into keys for rows."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.sorting import NullOrder, SortDirection, SortField
from pyiceberg.transforms import IdentityTransform, Transform, parse_transform
from pyiceberg.types import NestedField

from compaction_assets.engine import zorder
from compaction_assets.engine.ordering import Arrangement, SortKey
from compaction_assets.errors import InvalidPolicyError, describe
from compaction_assets.iceberg import columns
from compaction_assets.iceberg.columns import Column
from compaction_assets.iceberg.transforms import kernel_for
from compaction_assets.planning.fingerprints import signature
from compaction_assets.policy import Policy
from compaction_assets.policy.values import split_sort_term

_CALL = re.compile(r"(year|month|day|hour|bucket|truncate)s?\(\s*(?:(\d+)\s*,)?\s*(.+?)\s*\)", re.I)


@dataclass(frozen=True, slots=True)
class SortTerm:
    source: NestedField
    transform: Transform[Any, Any]
    key: SortKey
    is_never_null: bool


class TableSorting:
    """Building it refuses an order that the table cannot be sorted by."""

    def __init__(self, metadata: TableMetadata, policy: Policy) -> None:
        is_wanted = policy.strategy != "binpack" or policy.deduplicate_by
        fields = columns.stored(metadata.schema().fields) if is_wanted else []
        self._columns = {column.field.field_id: column for column in columns.comparable(fields)}
        self._order: list[SortField] = []
        if policy.strategy != "binpack":
            given = [self._parse(term) for term in policy.sort_by]
            self._order = given or list(metadata.sort_order().fields)
            self._check_order(policy)
        self.order_id = next(
            (
                order.order_id
                for order in metadata.sort_orders
                if policy.strategy == "sort" and list(order.fields) == self._order
            ),
            None,
        )
        self.terms = [self._term(field) for field in self._order]
        self.arrangement = Arrangement(
            strategy=policy.strategy,
            keys=[term.key for term in self.terms],
            unique_keys=[self._plain_key("deduplicate_by", n) for n in policy.deduplicate_by],
            latest=self._plain_key("latest_by", policy.latest_by) if policy.latest_by else None,
        )
        self.signature = signature(policy, f"[{', '.join(map(_fingerprint_text, self._order))}]")

    def _check_order(self, policy: Policy) -> None:
        if not self._order:
            raise self._refusal("sort_by", "", "the table has no sort order to fall back on")
        if any(field.source_id not in self._columns for field in self._order):
            raise self._refusal("sort_by", "", "the table's sort order has an unsortable column")
        if policy.strategy == "zorder" and len(self._order) > zorder.MAX_COLUMNS:
            raise InvalidPolicyError(
                f"A z-order takes at most {zorder.MAX_COLUMNS} columns. Give fewer in sort_by."
            )

    def _parse(self, text: str) -> SortField:
        names = {column.name for column in self._columns.values()}
        name, descending, nulls_first = split_sort_term(text, names)
        transform: Transform[Any, Any] = IdentityTransform()
        if text not in names and (call := _CALL.fullmatch(name)):
            kind, size, name = call[1].lower(), int(call[2] or 0), call[3]
            if bool(size) != (kind in ("bucket", "truncate")):
                raise self._refusal("sort_by", text, "write it like day(ts) or bucket(16, id)")
            transform = parse_transform(f"{kind}[{size}]" if size else kind)
        return SortField(
            self._find("sort_by", name).field.field_id,
            transform,
            SortDirection.DESC if descending else SortDirection.ASC,
            NullOrder.NULLS_FIRST if nulls_first else NullOrder.NULLS_LAST,
        )

    def _find(self, option: str, name: str) -> Column:
        for column in self._columns.values():
            if column.name == name:
                return column
        hint = ", and only asc or desc, and nulls first or last, may follow one" * (" " in name)
        if name.lower().startswith("zorder"):
            hint = ". Write a z-order alone, as zorder(a, b)"
        raise self._refusal(option, name, f"no column that can be compared has that name{hint}")

    def _term(self, field: SortField) -> SortTerm:
        column = self._columns[field.source_id]
        is_never_null = column.field.required and len(column.path) == 1
        return SortTerm(column.field, field.transform, self._key(field), is_never_null)

    def _plain_key(self, option: str, name: str) -> SortKey:
        return self._key(SortField(self._find(option, name).field.field_id, IdentityTransform()))

    def _key(self, field: SortField) -> SortKey:
        column = self._columns[field.source_id]
        top, *below = column.path
        apply = _applying(field.transform, column)
        return SortKey(
            top,
            lambda array: apply(pc.struct_field(array, below) if below else array),
            descending=field.direction == SortDirection.DESC,
            nulls_first=field.null_order == NullOrder.NULLS_FIRST,
            is_plain=not below and isinstance(field.transform, IdentityTransform),
        )

    def _refusal(self, option: str, text: str, reason: str) -> InvalidPolicyError:
        names = [column.name for column in self._columns.values()]
        choices = ", ".join(names[:50]) + (", ..." if len(names) > 50 else "")
        given = repr(text) if text else "left out"
        return InvalidPolicyError(f"{option} cannot be {given}: {reason}. Choose from {choices}.")


def _fingerprint_text(field: SortField) -> str:
    """As the fingerprints in users' tables have it, whatever pyiceberg's `repr` may become."""
    name, _, size = str(field.transform).removesuffix("]").partition("[")
    argument = {"bucket": f"num_buckets={size}", "truncate": f"width={size}"}.get(name, "")
    direction = "ASC" if field.direction == SortDirection.ASC else "DESC"
    nulls = "FIRST" if field.null_order == NullOrder.NULLS_FIRST else "LAST"
    return (
        f"SortField(source_id={field.source_id}, transform={name.title()}Transform({argument}), "
        f"direction=SortDirection.{direction}, null_order=NullOrder.NULLS_{nulls})"
    )


def _applying(transform: Transform[Any, Any], column: Column) -> Callable[[Any], Any]:
    try:
        apply = kernel_for(transform, column.field.field_type)
        apply(pa.nulls(1, columns.arrow_schema([column.field])[0].type))
    except Exception as error:
        raise InvalidPolicyError(
            f"Cannot sort by {transform} of {column.name!r}: {describe(error)}. "
            "Give another order in sort_by."
        ) from error
    return apply
