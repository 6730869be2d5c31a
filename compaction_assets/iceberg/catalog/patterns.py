"""Tables' names as users type them: dots between parts, backticks around one, `*` for any text."""

import re
from dataclasses import dataclass
from functools import cached_property

from pyiceberg.catalog import Catalog
from pyiceberg.table import Table
from pyiceberg.typedef import Identifier

from compaction_assets.errors import CompactionError
from compaction_assets.iceberg.catalog.catalogs import (
    UnknownTableError,
    list_tables,
    load_table,
    namespaces_in,
    tables_in,
)

_PART = r"`(?:[^`]|``)+`|[^.`]+"
_NAME = re.compile(rf"(?:{_PART})(?:\.(?:{_PART}))+")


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
        namespaces = {self.parts[:fixed]}
        for depth in range(fixed + 1, len(self.parts)):
            inner = (found[:depth] for at in namespaces for found in namespaces_in(catalog, at))
            namespaces = set(filter(self._may_lead_to, inner))
        tables = (table for at in namespaces for table in tables_in(catalog, at))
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


def look_up(catalog: Catalog, name: str) -> Table | list[Identifier]:
    """The table of this name, or else the tables of this pattern or namespace."""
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


def spelled(identifier: Identifier) -> str:
    """The name that parses to this table alone."""
    return ".".join(
        f"`{part.replace('`', '``')}`" if re.search(r"[.`*]", part) else part for part in identifier
    )
