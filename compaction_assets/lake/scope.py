"""The tables that one command covers, as the catalog lists them now."""

import logging
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pyiceberg.catalog import Catalog
from pyiceberg.typedef import Identifier

from compaction_assets import storage
from compaction_assets.errors import CompactionError, InvalidPolicyError
from compaction_assets.iceberg.catalog.catalogs import UnknownTableError
from compaction_assets.iceberg.catalog.patterns import Pattern, refuse_several, spelled
from compaction_assets.iceberg.commits.summary import counter
from compaction_assets.lake.config import LakeConfig, TableOptions
from compaction_assets.lake.settings import describe_lake
from compaction_assets.lake.tables import Connect, Lake, LakeTable
from compaction_assets.pipeline.driver import Compaction
from compaction_assets.pipeline.maintenance import table_of
from compaction_assets.policy import ONLY_FOR, Policy
from compaction_assets.policy.maintenance import ERASING_STEPS
from compaction_assets.policy.maintenance_layers import MaintenanceLayers
from compaction_assets.policy.resolution import THIS_RUN, LayeredPolicy

Finding = TypeVar("Finding")

logger = logging.getLogger(__name__)

_TABLES_AT_ONCE = 8
# A plan takes a KiB for each file, so larger tables are planned one at a time.
_SMALL_TABLE_FILES = 5_000


@dataclass(frozen=True, kw_only=True)
class Scope:
    lake: Lake[LakeTable]
    connect: Connect
    shared: Policy = field(default_factory=Policy)
    """The options of the whole lake, whose budget and limits hold for all tables together."""
    listed: frozenset[str] = frozenset()
    """The tables that only a pattern brought in, so that one which is dropped is no fault."""
    unlisted: Mapping[str, str] = field(default_factory=dict)
    """Why, for each pattern whose tables could not be listed."""

    @classmethod
    def of_config(cls, config: LakeConfig, earlier: Set[Identifier] = frozenset()) -> "Scope":
        """`earlier` is what the patterns matched when someone last loaded the settings."""
        bare = Lake[LakeTable](
            catalog=config.catalog, properties=config.catalog_properties, tables={}
        )
        connect, found, unlisted = bare.connector(), set[Identifier](), {}
        if config.tables and not config.directories:
            try:
                connect()
            except CompactionError as error:
                raise CompactionError(bare.explain(error)) from None
        for pattern in (entry.pattern for entry in config.tables if entry.pattern.is_wild):
            try:
                found.update(pattern.find(connect()))
            except CompactionError as error:
                unlisted[pattern.text] = bare.explain(error)
        lake = describe_lake(config, found)
        named = {entry.pattern.text for entry in config.tables} | config.directories.keys()
        tables = dict(lake.tables)
        for name in _in_doubt(config, found, earlier, [tables[n] for n in tables.keys() - named]):
            policy, layers = tables[name].policy, tables[name].maintenance
            tables[name] = replace(
                tables[name],
                policy=policy.under({"deduplicate_by": ()}, "a table that is missing"),
                maintenance=layers.under(dict.fromkeys(ERASING_STEPS, False)),
            )
        return cls(
            lake=replace(lake, tables=tables),
            connect=connect,
            shared=LayeredPolicy().under(config.policy, "policy").options,
            listed=frozenset(lake.tables.keys() - named),
            unlisted=unlisted,
        )

    @classmethod
    def of_tables(cls, catalog: Catalog, identifiers: Iterable[Identifier]) -> "Scope":
        policy = LayeredPolicy()
        tables = {
            (name := spelled(each)): LakeTable(name=name, identifier=each, policy=policy)
            for each in identifiers
        }
        lake = Lake(catalog=catalog.name, properties={}, tables=tables)
        return cls(lake=lake, connect=lambda: catalog, listed=frozenset(tables))

    def only(self, name: str) -> "Scope":
        """Narrowed to a table, a directory or a pattern."""
        tables = self.lake.tables
        if name in tables:
            kept = {name: tables[name]}
        else:
            refuse_several(name)
            pattern = Pattern.parse(name)
            kept = {n: t for n, t in tables.items() if pattern and pattern.matches(t.identifier)}
        if not kept:
            raise InvalidPolicyError(
                f"{name!r} matches nothing that the settings list and do not exclude. Give a "
                f"name, or a pattern such as 'shop.*'. {' '.join(self.unlisted.values())}".strip()
            )
        return replace(self, lake=replace(self.lake, tables=kept), unlisted={})

    def under(self, policy: Mapping[str, Any], maintenance: Mapping[str, Any]) -> "Scope":
        """With the options of this run on top."""

        def changed(table: LakeTable) -> LakeTable:
            others = ONLY_FOR["table" if table.path else "directory"]
            own = {name: value for name, value in policy.items() if name not in others}
            layers = table.maintenance.under(maintenance, is_firm=True)
            return replace(
                table,
                policy=table.policy.under(own, THIS_RUN, is_firm=True) if own else table.policy,
                maintenance=MaintenanceLayers() if table.path else layers,
            )

        tables = {name: changed(table) for name, table in self.lake.tables.items()}
        shared = LayeredPolicy.of(self.shared).under(policy, THIS_RUN).options
        return replace(self, lake=replace(self.lake, tables=tables), shared=shared)

    def open(self, table: LakeTable, options: Mapping[str, Any] | None = None) -> Compaction:
        return self.lake.open(table, options, self.connect)

    def is_gone(self, table: LakeTable, error: Exception) -> bool:
        return table.name in self.listed and isinstance(error, UnknownTableError)

    def explain(self, error: Exception) -> str:
        return self.lake.explain(error).partition("\n")[0]

    def visit(
        self,
        look: Callable[[LakeTable, Compaction], Finding],
        failed: Callable[[str, str], Finding],
    ) -> Iterator[Finding]:
        """A finding for each table, several at once where storage is slow. None stops another."""
        large = threading.Lock()

        def visited(table: LakeTable) -> list[Finding]:
            try:
                compaction = self.open(table)
                with nullcontext() if _is_small(table, compaction) else large:
                    return [look(table, compaction)]
            except Exception as error:
                return (
                    [] if self.is_gone(table, error) else [failed(table.name, self.explain(error))]
                )

        yield from (failed(pattern, why) for pattern, why in self.unlisted.items())
        tables = self.lake.tables.values()
        for found in storage.read_ahead(
            visited, tables, lambda _: 1, _TABLES_AT_ONCE, is_slow=False
        ):
            yield from found


def protected_names(config: LakeConfig) -> list[Pattern]:
    """Those that have their own say on what is erased, and that a pattern would take without it."""
    wild = [entry.pattern for entry in config.tables if entry.pattern.is_wild]
    names = (name for name, own in config.tables if _is_protective(own) and not name.is_wild)
    return [name for name in names if any(pattern.matches(name.parts) for pattern in wild)]


def _is_protective(own: TableOptions) -> bool:
    return own.maintenance != {} or bool({"deduplicate_by", "enabled"} & set(own.model_extra or ()))


def _in_doubt(
    config: LakeConfig, found: Set[Identifier], earlier: Set[Identifier], listed: list[LakeTable]
) -> list[str]:
    """The tables that may be a protected one under a new name, or under its right spelling."""
    for name in (name for name in protected_names(config) if name.parts not in found):
        logger.warning(
            "Nothing is erased or deduplicated under any pattern while %s is missing, since it may "
            "have been renamed. Correct or remove its entry.",
            name.text,
        )
        return [table.name for table in listed]
    guards = [*config.exclude, *(each for each, own in config.tables if _is_protective(own))]
    new = [table.name for table in listed if table.identifier not in earlier]
    for gone in sorted(earlier - found) if new else ():
        if any(guard.matches(gone, re.IGNORECASE) for guard in guards):
            logger.warning(
                "Nothing is erased or deduplicated in new tables, since %s may have been renamed "
                "to one of them. Check the settings, then refresh the list of tables.",
                spelled(gone),
            )
            return new
    return []


def _is_small(table: LakeTable, compaction: Compaction) -> bool:
    if table.path:
        return False
    if not (head := table_of(compaction).head):
        return True
    data, deletes = counter(head, "total-data-files"), counter(head, "total-delete-files")
    return data is not None and data + (deletes or 0) < _SMALL_TABLE_FILES
