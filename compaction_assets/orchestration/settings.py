"""Check the arguments of `compaction_definitions`, whether Python or a YAML file gave them."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg
from pydantic import TypeAdapter, ValidationError

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.orchestration.lake import Lake, LakeTable, overridden
from compaction_assets.orchestration.names import key_part, node_name, split_identifier
from compaction_assets.policy import Policy


def describe_lake(
    catalog: object, tables: object, policy: object, properties: object, key_prefix: object
) -> Lake:
    if not isinstance(catalog, str) or not catalog:
        raise InvalidPolicyError("catalog must be a name. Give its settings as catalog_properties.")
    defaults = _policy(Policy(), policy, "policy")
    prefix = _key_prefix(key_prefix)
    described: dict[tuple[str, ...], LakeTable] = {}
    for name, options in _entries(tables):
        identifier = split_identifier(name) if isinstance(name, str) else None
        if identifier is None:
            raise InvalidPolicyError(
                f"tables cannot hold {name!r}: give each table as namespace.table, with backticks "
                "around a part that has a dot in it."
            )
        if identifier in described:
            raise InvalidPolicyError(f"tables names {name!r} twice. Remove one of them.")
        described[identifier] = LakeTable(
            name=name,
            identifier=identifier,
            policy=_policy(defaults, options, f"tables: {name}"),
            key=dg.AssetKey([key_part(part) for part in (*prefix, *identifier)]),
            partitions_name=node_name("compaction", catalog, *identifier),
        )
    by_name = {table.name: table for table in described.values()}
    return Lake(catalog=catalog, properties=_properties(properties), tables=by_name)


def switch(value: object, key: str) -> bool:
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise InvalidPolicyError(f"{key} cannot be {value!r}: give true or false.") from None


def _entries(tables: object) -> list[tuple[Any, object]]:
    if not tables or isinstance(tables, str) or not isinstance(tables, Mapping | Sequence):
        raise InvalidPolicyError(
            "tables must list at least one name, as in [db.events], or map each name to its own "
            "policy options."
        )
    if isinstance(tables, Mapping):
        return list(tables.items())
    # In YAML it is natural to give options to just one item of a list.
    return [
        entry
        for item in tables
        for entry in (item.items() if isinstance(item, Mapping) else [(item, None)])
    ]


def _policy(base: Policy, options: object, key: str) -> Policy:
    if options is None:
        return base
    if not isinstance(options, Policy | Mapping):
        raise InvalidPolicyError(f"{key} must hold options, as in {{target_file_size: 256MB}}.")
    try:
        return overridden(base, options)
    except InvalidPolicyError as error:
        raise InvalidPolicyError(f"{key}: {error}") from None


def _key_prefix(prefix: object) -> Sequence[str]:
    parts = [] if prefix is None else [prefix] if isinstance(prefix, str) else prefix
    if not isinstance(parts, Sequence) or not all(part and isinstance(part, str) for part in parts):
        raise InvalidPolicyError(f"key_prefix cannot be {prefix!r}: give a name or a list of them.")
    return parts


def _properties(properties: object) -> dict[str, str]:
    # These messages leave the values out, since any of them may be a secret.
    if properties is None:
        return {}
    if not isinstance(properties, Mapping):
        raise InvalidPolicyError("catalog_properties must map names to values, as in {uri: ...}.")
    for name, value in properties.items():
        if not isinstance(value, str):
            raise InvalidPolicyError(
                f"catalog_properties: {name} must be text. Write nested names with dots, "
                "as in s3.endpoint."
            )
    return dict(properties)
