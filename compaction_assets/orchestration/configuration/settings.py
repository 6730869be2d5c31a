"""Check the settings, whether Python or a YAML file gave them, and work out each table's own."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any

import dagster as dg
from pydantic import PositiveInt, TypeAdapter, ValidationError
from pyiceberg.typedef import Identifier

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.orchestration.configuration.attributes import Attributes, refuse_unknown_keys
from compaction_assets.orchestration.configuration.maintenance_layers import MaintenanceLayers
from compaction_assets.orchestration.configuration.placement import Placement
from compaction_assets.orchestration.configuration.selection import Selection
from compaction_assets.orchestration.lake import Lake, LakeTable, overridden, without
from compaction_assets.orchestration.names import node_name
from compaction_assets.policy import ONLY_FOR, Maintenance, Policy

FROM_ENVIRONMENT = re.compile(r"\{\{\s*env\.(\w+)\s*\}\}")


@dataclass(frozen=True, slots=True)
class _Settings:
    """Those that a table inherits, and may change."""

    policy: Policy
    placement: Placement
    maintenance: MaintenanceLayers = MaintenanceLayers()  # noqa: RUF009

    def changed(self, options: object, key: str, other_kind: str) -> "_Settings":
        placed = own = None
        if isinstance(options, Mapping):
            beside = ["assets", "maintenance"] if other_kind == "directory" else ["assets", "path"]
            refuse_unknown_keys(options, [*Policy.model_fields, *beside], key, "option")
            if options.get("maintenance", False) is None:
                raise InvalidPolicyError(
                    f"{key}: maintenance has no value. Give false to turn it off, or leave it "
                    "out to inherit it."
                )
            options = dict(options)
            placed, own = options.pop("assets", None), options.pop("maintenance", None)
        new = replace(
            self,
            policy=_policy(self.policy, options, key, other_kind),
            placement=self.placement.changed(placed, f"{key}: assets"),
        )
        return new.maintained_with(own, f"{key}: maintenance")

    def maintained_with(self, own: object, key: str) -> "_Settings":
        if own is None:
            return self
        if not isinstance(own, Mapping):
            if switch(own, key):
                raise InvalidPolicyError(
                    f"{key} must hold options, as in {{expire: true}}, or false."
                )
            return replace(self, maintenance=self.maintenance.turned_off())
        refuse_unknown_keys(own, Maintenance.model_fields, key, "option")
        try:
            return replace(self, maintenance=self.maintenance.under(own))
        except InvalidPolicyError as error:
            raise InvalidPolicyError(f"{key}: {error}") from None


def bare_lake(attributes: Attributes) -> Lake:
    """The catalog, before its tables are known."""
    if not isinstance(catalog := attributes.catalog, str) or not catalog.strip():
        raise InvalidPolicyError(
            "catalog must be a name, in quotes if it looks like a number or a switch. Leave the "
            "key out for the catalog `default`, and give settings as catalog_properties."
        )
    return Lake(catalog=catalog, properties=_properties(attributes.catalog_properties), tables={})


def describe_lake(attributes: Attributes, found: Iterable[Identifier] = ()) -> Lake:
    """`found` holds the tables that the patterns match."""
    lake, prefix = bare_lake(attributes), _key_prefix(attributes.key_prefix)
    policy = _policy(Policy(), attributes.policy, "policy")
    placement = Placement().changed(attributes.assets, "assets")
    tables: dict[str, LakeTable] = {}
    names_by_key: dict[dg.AssetKey, str] = {}

    def add(name: str, identifier: Identifier, own: _Settings, path: str | None = None) -> None:
        if name in tables:
            raise InvalidPolicyError(f"{name!r} names a table and a directory. Rename the latter.")
        key = own.placement.key_of(prefix, identifier)
        if (first := names_by_key.setdefault(key, name)) != name:
            raise InvalidPolicyError(
                f"assets: key gives {first} and {name} the same key, {key.to_user_string()}. Put "
                "{namespace} and {table} in it."
            )
        tables[name] = LakeTable(
            name=name,
            identifier=identifier,
            policy=own.policy,
            key=key,
            group=own.placement.group_of(identifier),
            deps=own.placement.deps_of(identifier),
            partitions_name=node_name("compaction", lake.catalog, *identifier),
            path=path,
            maintenance=own.maintenance.resolved(),
            maintenance_options=own.maintenance.options,
        )

    defaults = _Settings(without(policy, ONLY_FOR["directory"]), placement)
    defaults = defaults.maintained_with(attributes.maintenance, "maintenance")
    for name, identifier, entries in Selection(attributes).tables(found):
        own = defaults
        for pattern, options in entries:
            own = own.changed(options, f"tables: {pattern.text}", "directory")
        add(name, identifier, own)
    defaults = _Settings(without(policy, ONLY_FOR["table"]), placement)
    for name, path, options in _directories(attributes.directories):
        add(name, (name,), defaults.changed(options, f"directories: {name}", "table"), path)
    return replace(lake, tables=tables)


def count(value: object, key: str) -> int:
    try:
        return TypeAdapter(PositiveInt).validate_python(None if isinstance(value, bool) else value)
    except ValidationError:
        raise InvalidPolicyError(f"{key} cannot be {value!r}: give a number above 0.") from None


def switch(value: object, key: str) -> bool:
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise InvalidPolicyError(f"{key} cannot be {value!r}: give true or false.") from None


def _directories(directories: object) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    if not isinstance(directories, Mapping | None):
        raise InvalidPolicyError("directories must map names to paths, as in {logs: /data/logs}.")
    names_by_path: dict[str, str] = {}
    for name, given in (directories or {}).items():
        options = dict(given) if isinstance(given, Mapping) else {"path": given}
        path = options.pop("path", None)
        if not (
            name
            and isinstance(name, str)
            and isinstance(path, str | PathLike)
            and str(path).strip()
        ):
            raise InvalidPolicyError(
                f"directories: {name} needs a path, as in {{{name}: /data/logs}} or "
                f"{{{name}: {{path: /data/logs, max_group_size: 200MB}}}}."
            )
        if (first := names_by_path.setdefault(os.path.normpath(path), name)) != name:
            # They would share their staged rewrites, and each would report the other's.
            raise InvalidPolicyError(
                f"directories: {first} and {name} are one folder. List it once, with a "
                "name_pattern that tells its groups apart."
            )
        yield name, os.fspath(path), options


def _policy(base: Policy, options: object, key: str, other_kind: str | None = None) -> Policy:
    if options is None:
        return base
    if not isinstance(options, Policy | Mapping):
        raise InvalidPolicyError(f"{key} must hold options, as in {{target_file_size: 256MB}}.")
    if isinstance(options, Mapping):
        refuse_unknown_keys(options, Policy.model_fields, key, "option")
    try:
        policy = overridden(base, options)
        if other_kind:
            policy.refuse_options_of(other_kind)
        return policy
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
    return {str(name): _property(name, value) for name, value in properties.items()}


def _property(name: object, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        raise InvalidPolicyError(
            f"catalog_properties: {name} must be text. Put quotes around a number, and write "
            "nested names with dots, as in s3.endpoint."
        )
    # Left to a template, 1_000 would become a number and an unset variable "None".
    variable = None if isinstance(value, dg.EnvVar) else FROM_ENVIRONMENT.fullmatch(value)
    return dg.EnvVar(variable[1]) if variable else value
