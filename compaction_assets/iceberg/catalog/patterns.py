"""Tables' names as users type them: dots between parts, backticks around one, `*` for any text."""

import re
from dataclasses import dataclass
from functools import cached_property

from pyiceberg.catalog import Catalog
from pyiceberg.table import Table
from pyiceberg.typedef import Identifier

from compaction_assets.errors import CompactionError, InvalidPolicyError
from compaction_assets.iceberg.catalog.catalogs import (
    Listing,
    UnknownTableError,
    list_tables,
    load_table,
)

_PART = r"`(?:[^`]|``)+`|[^.`]+"
_NAME = re.compile(rf"(?:{_PART})(?:\.(?:{_PART}))+")
_QUOTED = re.compile(r"`(?:[^`]|``)+`")
_SEPARATOR = re.compile(r"[\s,;|]+")


@dataclass(frozen=True)
class Pattern:
    """Without a wildcard, it is one table's name."""

    text: str
    parts: Identifier
    wild: tuple[bool, ...]

    @classmethod
    def parse(cls, text: object) -> "Pattern | None":
        if not (isinstance(text, str) and _NAME.fullmatch(text)):
            return None
        typed = re.findall(_PART, text)
        return cls(
            text,
            tuple(part[1:-1].replace("``", "`") if part[0] == "`" else part for part in typed),
            tuple(part[0] != "`" and "*" in part for part in typed),
        )

    @property
    def is_wild(self) -> bool:
        return any(self.wild)

    def matches(self, identifier: Identifier, flags: int = 0) -> bool:
        return len(identifier) == len(self.parts) and self._may_lead_to(identifier, flags)

    def find(self, catalog: Catalog) -> list[Identifier]:
        """Lists no more namespaces than it must, since some may be closed to the user."""
        fixed = self.wild.index(True)
        namespaces, listing = {self.parts[:fixed]}, Listing(catalog, self.parts[:fixed])
        for depth in range(fixed + 1, len(self.parts)):
            inner = (found[:depth] for at in namespaces for found in listing.namespaces_in(at))
            namespaces = set(filter(self._may_lead_to, inner))
        tables = (table for at in namespaces for table in listing.tables_in(at))
        return sorted(filter(self.matches, tables))

    def _may_lead_to(self, start: Identifier, flags: int = 0) -> bool:
        pairs = zip(self._expressions, start, strict=False)
        return all(re.fullmatch(expression, part, flags | re.DOTALL) for expression, part in pairs)

    @cached_property
    def _expressions(self) -> list[str]:
        return [
            ".*".join(map(re.escape, part.split("*") if wild else [part]))
            for part, wild in zip(self.parts, self.wild, strict=True)
        ]


def names_in(text: str, *, is_exclusion: bool = False) -> list[str]:
    """The names that were probably meant, which for a well-formed one is only itself.

    A table's name may hold a space or a comma, so those separate only where two parts have a dot
    each. In a pattern or an exclusion, which would silently match nothing, any comma does.
    """
    masked = _QUOTED.sub(lambda quoted: "x" * len(quoted[0]), text)
    is_strict = is_exclusion or "*" in masked
    names, start = [], 0
    for gap in _SEPARATOR.finditer(masked):
        before, after = masked[start : gap.start()], masked[gap.end() :]
        is_at_edge = not (before and after)
        if ("." in before and "." in after) or (is_strict and (gap[0].strip() or is_at_edge)):
            names.append(text[start : gap.start()])
            start = gap.end()
    return [name for name in (*names, text[start:]) if name]


def refuse_several(text: str) -> None:
    if len(names := names_in(text)) > 1:
        raise InvalidPolicyError(
            f"{text!r} looks like several names. Run the command once for each, beginning with "
            f"{names[0]!r}. If it is one name, put backticks around the part with the separator."
        )


def look_up(catalog: Catalog, name: str) -> Table | list[Identifier]:
    """The table of this name, or else the tables of this pattern or namespace."""
    refuse_several(name)
    pattern = Pattern.parse(name)
    if not pattern:
        # A single part can only be a namespace.
        if not (inside := Pattern.parse(f"{name}.*")):
            raise UnknownTableError(
                f"The catalog {catalog.name!r} has no table or namespace {name!r}. "
                "Give namespace.table, a namespace, or a pattern such as 'shop.*'."
            )
        return inside.find(catalog) if inside.wild[0] else list_tables(catalog, inside.parts[:1])
    if pattern.is_wild:
        return pattern.find(catalog)
    try:
        return load_table(catalog, pattern.parts)
    except UnknownTableError as no_table:
        try:
            return list_tables(catalog, pattern.parts)
        except CompactionError:
            raise no_table from None


def tables_of(catalog: Catalog, name: str) -> list[Identifier]:
    """As `look_up`, but a table that cannot be loaded is found too."""
    try:
        found = look_up(catalog, name)
    except (UnknownTableError, InvalidPolicyError):
        raise
    except CompactionError:
        if not (pattern := Pattern.parse(name)) or pattern.is_wild:
            raise
        return [pattern.parts]
    return found if isinstance(found, list) else [found.name()]


def spelled(identifier: Identifier) -> str:
    """The name that parses to this table alone."""
    return ".".join(
        f"`{part.replace('`', '``')}`" if re.search(r"[.`*]", part) else part for part in identifier
    )
