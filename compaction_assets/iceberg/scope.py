"""The partitions that a plan is about: those matching `where`, and the given keys if any."""

from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

from pyiceberg.expressions import AlwaysTrue, BooleanExpression
from pyiceberg.expressions.visitors import (
    expression_evaluator,
    inclusive_projection,
    manifest_evaluator,
)
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record
from pyiceberg.types import NestedField

from compaction_assets.iceberg.filters import parse_filter
from compaction_assets.iceberg.manifests.entries import PartitionId
from compaction_assets.iceberg.manifests.list_checks import allows
from compaction_assets.iceberg.manifests.manifest_list import Manifest
from compaction_assets.iceberg.partitions import Field, Partitioning


class Scope:
    def __init__(
        self,
        schema: Schema,
        specs: Mapping[int, Partitioning],
        where: str | None,
        keys: Collection[str] | None,
    ) -> None:
        self._schema, self._specs = schema, specs
        self._where: BooleanExpression = AlwaysTrue()
        if where:
            # A name that a later spec has given to another field means that one.
            named = {f.name: f for _, spec in sorted(specs.items()) for f in spec.fields}
            taken = set(schema.column_names)
            fields = {n: f for n, f in named.items() if n not in taken and f.transform != "void"}
            self._as_columns = {
                field.id: NestedField(schema.highest_field_id + number, name, field.type)
                for number, (name, field) in enumerate(fields.items(), 1)
            }
            self._wide_schema = Schema(*schema.fields, *self._as_columns.values())
            self._where = parse_filter(where, self._wide_schema, fields)
        self._keys = None if keys is None else set(keys)
        self.is_everything = not where and keys is None
        self._filter = cache(self._project)
        self._key_test = cache(self._make_key_test)
        self.includes = cache(self._includes)

    def may_include(self, manifest: Manifest) -> bool:
        """Whether a manifest's summaries allow for a partition in scope."""
        spec_id = manifest.partition_spec_id
        if not allows(self._key_test(spec_id), manifest.partitions):
            return False
        tests = self._filter(spec_id)
        return tests is None or not manifest.partitions or allows(tests[0], manifest)

    def _includes(self, partition: PartitionId) -> bool:
        spec_id, values = partition
        spec = self._specs[spec_id]
        if self._keys is not None and spec.key(values) not in self._keys:
            return False
        tests = self._filter(spec_id)
        return tests is None or tests[1](Record(*map(Field.literal, spec.fields, values)))

    def _project(self, spec_id: int) -> tuple[Callable[[Any], bool], Callable[[Any], bool]] | None:
        spec = self._specs[spec_id]
        if self._where == AlwaysTrue() or spec.unknown_transforms:
            return None
        # To the filter a partition field is one more column, by which the spec is partitioned.
        direct = (
            PartitionField(column.field_id, field.id, IdentityTransform(), field.name)
            for field in spec.fields
            if (column := self._as_columns.get(field.id)) and field.transform != "void"
        )
        own = (field for field in spec.spec.fields if field.source_id in self._schema.field_ids)
        projected = inclusive_projection(self._wide_schema, PartitionSpec(*own, *direct))(
            self._where
        )
        if projected == AlwaysTrue():
            return None
        fields = Schema(*(NestedField(f.id, f.name, f.type, required=False) for f in spec.fields))
        return (
            manifest_evaluator(spec.spec, self._schema, projected),
            expression_evaluator(fields, projected, case_sensitive=True),
        )

    def _make_key_test(self, spec_id: int) -> Callable[[Any], bool]:
        spec = self._specs[spec_id]
        if self._keys is not None:
            try:
                parsed = [spec.parse_key(key) for key in self._keys]
                return spec.may_hold([values for values in parsed if values is not None])
            except (ValueError, TypeError):
                pass
        return lambda _: True
