"""Which tables `tables` and `exclude` mean, and which entries' options each of them gets."""

import logging
import re
from collections.abc import Iterable, Iterator

from pyiceberg.typedef import Identifier

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.iceberg.catalog.patterns import Pattern, spelled
from compaction_assets.lake.config import Entry, LakeConfig

logger = logging.getLogger(__name__)


class Selection:
    def __init__(self, config: LakeConfig) -> None:
        if not config.tables and not config.directories:
            raise InvalidPolicyError(
                "tables must list at least one name, as in [db.events]. For folders of Parquet "
                "files, give directories instead."
            )
        self.wild = [entry for entry in config.tables if entry.pattern.is_wild]
        self._named: dict[Identifier, Entry] = {}
        for entry in (entry for entry in config.tables if not entry.pattern.is_wild):
            if self._named.setdefault(entry.pattern.parts, entry) is not entry:
                raise InvalidPolicyError(
                    f"tables names {entry.pattern.text!r} twice. Remove one of them."
                )
        self._excluded = config.exclude
        for excluded in self._excluded:
            if not self.wild or (not excluded.is_wild and excluded.parts in self._named):
                raise InvalidPolicyError(
                    f"exclude cannot hold {excluded.text!r}: it only narrows patterns such as "
                    "db.*. To drop a table that is named under tables, remove it there."
                )

    def tables(self, found: Iterable[Identifier]) -> Iterator[tuple[str, Identifier, list[Entry]]]:
        """Each table's name, and its entries, of which the later win."""
        found = set(found)
        taken = {table for entry in self.wild for table in _expected(entry.pattern, found)}
        for excluded in self._excluded:
            # Catalogs differ over case, and an exclusion that missed would do the greater harm.
            taken -= _expected(excluded, found, re.IGNORECASE)
        self._check_named(found, taken)
        self._check_wild(found, taken)
        for table in [*self._named, *sorted(taken - self._named.keys())]:
            entries = [entry for entry in self.wild if entry.pattern.matches(table)]
            if named := self._named.get(table):
                yield named.pattern.text, table, [*entries, named]
            else:
                yield spelled(table), table, entries

    def _check_named(self, found: set[Identifier], taken: set[Identifier]) -> None:
        """If a name is misspelled, a pattern takes the table without the options meant for it."""
        for parts, (pattern, options) in self._named.items():
            if parts in found or not options.model_fields_set:
                continue
            if alike := _matches(pattern, taken - self._named.keys(), re.IGNORECASE):
                raise InvalidPolicyError(
                    f"tables names {pattern.text!r}, which the catalog spells "
                    f"{spelled(min(alike))!r}, so its options would be missed. Spell it that way."
                )
            if any(entry.pattern.matches(parts) for entry in self.wild):
                _expected(pattern, found)

    def _check_wild(self, found: set[Identifier], taken: set[Identifier]) -> None:
        """Likewise if a pattern misses its tables only by the case of its letters."""
        for pattern, options in self.wild:
            if not options.model_fields_set or _matches(pattern, found):
                continue
            if alike := _matches(pattern, taken | self._named.keys(), re.IGNORECASE):
                raise InvalidPolicyError(
                    f"tables has {pattern.text!r}, which matches no table as typed: the catalog "
                    f"spells {spelled(min(alike))!r}, so its options would be missed. Spell it "
                    "that way."
                )


def _matches(pattern: Pattern, found: set[Identifier], flags: int = 0) -> set[Identifier]:
    return {table for table in found if pattern.matches(table, flags)}


def _expected(pattern: Pattern, found: set[Identifier], flags: int = 0) -> set[Identifier]:
    if not (matches := _matches(pattern, found, flags)):
        logger.warning("%s matches no table that was listed. Check its spelling.", pattern.text)
    return matches
