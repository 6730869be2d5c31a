"""Work out each table's own settings from those that it inherits."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

from pyiceberg.typedef import Identifier

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.lake.config import Assets, LakeConfig, OwnOptions
from compaction_assets.lake.selection import Selection
from compaction_assets.lake.tables import Lake, LakeTable
from compaction_assets.policy import ONLY_FOR
from compaction_assets.policy.resolution import LayeredPolicy


def describe_lake(config: LakeConfig, found: Iterable[Identifier] = ()) -> Lake[LakeTable]:
    """`found` holds the tables that the patterns match."""
    with _under("policy"):
        policy = LayeredPolicy().under(config.policy, "policy")
    tables: dict[str, LakeTable] = {}
    inherited = LakeTable(policy=policy.without(ONLY_FOR["directory"]), assets=_set(config.assets))
    inherited = _maintained(inherited, config.maintenance, "maintenance")
    for name, identifier, entries in Selection(config).tables(found):
        table = replace(inherited, name=name, identifier=identifier)
        for pattern, own in entries:
            table = _changed(table, own, f"tables: {pattern.text}", not_for="directory")
            table = _maintained(table, own.maintenance, f"tables: {pattern.text}: maintenance")
        tables[name] = table

    inherited = LakeTable(policy=policy.without(ONLY_FOR["table"]), assets=inherited.assets)
    names_by_path: dict[str, str] = {}
    for name, folder in config.directories.items():
        if name in tables:
            raise InvalidPolicyError(f"{name!r} names a table and a directory. Rename the latter.")
        if (first := names_by_path.setdefault(os.path.normpath(folder.path), name)) != name:
            # They would share their staged rewrites, and each would report the other's.
            raise InvalidPolicyError(
                f"directories: {first} and {name} are one folder. List it once, with a "
                "name_pattern that tells its partitions apart."
            )
        table = replace(inherited, name=name, identifier=(name,), path=folder.path)
        tables[name] = _changed(table, folder, f"directories: {name}", not_for="table")
    return Lake(catalog=config.catalog, properties=config.catalog_properties, tables=tables)


def _changed(table: LakeTable, own: OwnOptions, key: str, not_for: str) -> LakeTable:
    with _under(key):
        policy = table.policy.under(own.model_extra, key) if own.model_extra else table.policy
        policy.options.refuse_options_of(not_for)
    return replace(table, policy=policy, assets={**table.assets, **_set(own.assets)})


def _maintained(table: LakeTable, own: Mapping[str, Any] | Literal[False], key: str) -> LakeTable:
    with _under(key):
        layers = table.maintenance.turned_off() if own is False else table.maintenance.under(own)
    return replace(table, maintenance=layers)


def _set(assets: Assets | None) -> dict[str, Any]:
    return {key: value for key, value in assets or () if value is not None}


@contextmanager
def _under(key: str) -> Iterator[None]:
    try:
        yield
    except InvalidPolicyError as error:
        raise InvalidPolicyError(f"{key}: {error}") from None
