"""Which tables `tables` and `exclude` mean, and which entries' options each of them gets."""

import logging
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pyiceberg.typedef import Identifier

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.iceberg.catalog.patterns import Pattern, names_in, spelled
from compaction_assets.orchestration.configuration.attributes import Attributes

logger = logging.getLogger(__name__)


class Entry(NamedTuple):
    pattern: Pattern
    options: object


class Selection:
    def __init__(self, attributes: Attributes) -> None:
        given = attributes.tables
        self.wild: list[Entry] = []
        self._named: dict[Identifier, Entry] = {}
        for name, options in _entries(given) if given or not attributes.directories else ():
            entry = Entry(_pattern(name, "tables"), options)
            if entry.pattern.is_wild:
                self.wild.append(entry)
            elif self._named.setdefault(entry.pattern.parts, entry) is not entry:
                raise InvalidPolicyError(f"tables names {name!r} twice. Remove one of them.")
        self._excluded = [_pattern(name, "exclude") for name in as_list(attributes.exclude)]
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
            if parts in found or not options:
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
            if not options or _matches(pattern, found):
                continue
            if alike := _matches(pattern, taken | self._named.keys(), re.IGNORECASE):
                raise InvalidPolicyError(
                    f"tables has {pattern.text!r}, which matches no table as typed: the catalog "
                    f"spells {spelled(min(alike))!r}, so its options would be missed. Spell it "
                    "that way."
                )


def as_list(given: object) -> Sequence[Any]:
    """In YAML it is natural to give a single item without its brackets."""
    return given if isinstance(given, list | tuple) else [] if given is None else [given]


def _matches(pattern: Pattern, found: set[Identifier], flags: int = 0) -> set[Identifier]:
    return {table for table in found if pattern.matches(table, flags)}


def _expected(pattern: Pattern, found: set[Identifier], flags: int = 0) -> set[Identifier]:
    if not (matches := _matches(pattern, found, flags)):
        logger.warning("%s matches no table that was listed. Check its spelling.", pattern.text)
    return matches


def _pattern(name: object, key: str) -> Pattern:
    if isinstance(name, str):
        meant = names_in(name, is_exclusion=key == "exclude")
        if len(meant) > 1 and len(items := re.split(r"\s+-\s+", name)) > 1:
            raise InvalidPolicyError(
                f"{key} cannot hold {name!r} as one name. Indent each item of the list as far as "
                f"the first, or write [{', '.join(items)}]."
            )
        if meant and meant != [name]:
            raise InvalidPolicyError(
                f"{key} cannot hold {name!r} as one name. List the names in brackets, with no "
                f"quotes around the whole: [{', '.join(meant)}]. If it is one name, put backticks "
                "around the part that has the comma or space."
            )
    if pattern := Pattern.parse(name):
        return pattern
    raise InvalidPolicyError(
        f"{key} cannot hold {name!r}: give each table as namespace.table or namespace.*, with "
        "backticks around a part that has a dot in it, and quotes around a name like a number."
    )


def _entries(tables: object) -> list[tuple[Any, object]]:
    if isinstance(tables, str) and len(names_in(tables)) > 1:
        return [(tables, None)]  # Refused as a name, with the list that was meant.
    if not tables or isinstance(tables, str) or not isinstance(tables, Mapping | Sequence):
        raise InvalidPolicyError(
            "tables must list at least one name, as in [db.events], or map each name to its own "
            "policy options. For folders of Parquet files, give directories instead."
        )
    if isinstance(tables, Mapping):
        return list(tables.items())
    # In YAML it is natural to give options to just one item of a list.
    return [
        entry
        for item in tables
        for entry in (item.items() if isinstance(item, Mapping) else [(item, None)])
    ]
