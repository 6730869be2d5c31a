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
from compaction_assets.lake.window import Window
from compaction_assets.policy import ONLY_FOR, Maintenance
from compaction_assets.policy.resolution import LayeredPolicy


def describe_lake(config: LakeConfig, found: Iterable[Identifier] = ()) -> Lake[LakeTable]:
    """`found` holds the tables that the patterns match."""
    with _under("policy"):
        for name in config.policy.keys() & Maintenance.model_fields.keys():
            raise InvalidPolicyError(
                f"There is no option {name!r} here. It belongs under maintenance."
            )
        policy = LayeredPolicy().under(config.policy, "the lake's policy")
    tables: dict[str, LakeTable] = {}
    inherited = LakeTable(policy=policy.without(ONLY_FOR["directory"]), assets=_set(config.assets))
    inherited = _maintained(inherited, config.maintenance, "maintenance")
    for name, identifier, entries in Selection(config).tables(found):
        table = replace(inherited, name=name, identifier=identifier)
        for pattern, own in entries:
            key, is_firm = f"tables: {pattern.text}", not pattern.is_wild
            table = _changed(table, own, key, not_for="directory", is_firm=is_firm)
            table = _maintained(table, own.maintenance, f"{key}: maintenance", is_firm)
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
    window = Window(config.window, config.timezone)
    return Lake(
        catalog=config.catalog, properties=config.catalog_properties, tables=tables, window=window
    )


def _changed(
    table: LakeTable, own: OwnOptions, key: str, not_for: str, is_firm: bool = True
) -> LakeTable:
    with _under(key):
        policy, changes = table.policy, own.model_extra
        policy = policy.under(changes, key, is_firm=is_firm) if changes else policy
        policy.options.refuse_options_of(not_for)
    return replace(table, policy=policy, assets={**table.assets, **_set(own.assets)})


def _maintained(
    table: LakeTable, own: Mapping[str, Any] | Literal[False], key: str, is_firm: bool = False
) -> LakeTable:
    with _under(key):
        if own is False:
            layers = table.maintenance.turned_off(is_firm=is_firm)
        else:
            layers = table.maintenance.under(own, is_firm=is_firm)
    return replace(table, maintenance=layers)


def _set(assets: Assets | None) -> dict[str, Any]:
    return {key: value for key, value in assets or () if value is not None}


@contextmanager
def _under(key: str) -> Iterator[None]:
    try:
        yield
    except InvalidPolicyError as error:
        raise InvalidPolicyError(f"{key}: {error}") from None
