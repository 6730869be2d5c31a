"""Find a catalog as pyiceberg does, and a table in it, with errors that say what to fix."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.exceptions import (
    BadRequestError,
    NoSuchNamespaceError,
    NoSuchTableError,
    ValidationError,
)
from pyiceberg.table import Table
from pyiceberg.typedef import Identifier
from pyiceberg.utils.config import Config, merge_config

from compaction_assets.errors import CompactionError, describe
from compaction_assets.iceberg import compat
from compaction_assets.iceberg.catalog import calls, denials
from compaction_assets.iceberg.compat.blobs import support_any_blob_type
from compaction_assets.iceberg.compat.types import support_opaque_types
from compaction_assets.iceberg.refusals import unsupported

# Few, since here a wrong address is likelier than a passing fault.
_OPENING_ATTEMPTS = 3
# How pyiceberg fails on sound metadata, and what the table then has.
_UNLOADABLE = {
    r"Unsupported field type: '?(\w+)": r"a column of the type \1",
    r"Cannot deserialize bytes, type (\w+)": r"a default value for a column of the type \1",
    r"Multi argument transforms": "a partition or sort transform of several columns (source-ids)",
    r"snapshots\W\d+\Wmanifest-list\s+Field required": (
        "a snapshot with no manifest list (format version 1 could list `manifests` inline)"
    ),
}

logger = logging.getLogger(__name__)


class UnknownTableError(CompactionError):
    """The catalog answered, and has no such table."""


class ClosedNamespaceError(CompactionError):
    """The catalog answered, and does not let us list it."""


def open_catalog(name: str, properties: Mapping[str, str] | None = None) -> Catalog:
    try:
        # Read afresh: pyiceberg's own copy dates from its import, which may precede a .env file.
        configured = Config().get_catalog_config(name) or {}
        settings: dict[str, Any] = merge_config(configured, dict(properties or {}))
        return calls.read(settings, lambda: load_catalog(name, **settings), _OPENING_ATTEMPTS)
    except Exception as error:
        problem = describe(error)
        if not properties and name.lower() not in (known := Config().get_known_catalogs()):
            problem = (
                f"the configured ones are {', '.join(known)}" if known else "none is configured"
            )
        raise CompactionError(
            f"Cannot open the catalog {name!r}: {problem}. Check its name, and its "
            "settings in .pyiceberg.yaml or the PYICEBERG_CATALOG__* variables."
        ) from error


def load_table(catalog: Catalog, identifier: str | Identifier) -> Table:
    """As `catalog.load_table`, but also with the column types that pyiceberg cannot load."""
    name = identifier if isinstance(identifier, str) else ".".join(identifier)
    compat.support_nanosecond_defaults()
    support_opaque_types()
    support_any_blob_type()
    try:
        return calls.read(catalog.properties, lambda: _loaded(catalog, identifier))
    except (NoSuchTableError, NoSuchNamespaceError) as error:
        raise UnknownTableError(
            f"The catalog {catalog.name!r} has no table {name!r}. "
            "Check the spelling, and give it as namespace.table."
        ) from error
    except Exception as error:
        for symptom, cause in _UNLOADABLE.items():
            if found := re.search(symptom, str(error)):
                raise unsupported(f"{name} has {found.expand(cause)}") from error
        if len(Catalog.identifier_to_tuple(identifier)) < 2:
            raise UnknownTableError(
                f"The table name {name!r} has no namespace. Give it as namespace.table."
            ) from error
        raise CompactionError(
            f"Cannot load {name!r} from the catalog {catalog.name!r}: {describe(error)}. "
            f"{_remedy(error)}"
        ) from error


def _loaded(catalog: Catalog, identifier: str | Identifier) -> Table:
    table = (own := compat.for_one_call(catalog)).load_table(identifier)
    if own is not catalog:
        table.catalog = catalog
    return table


def _remedy(error: Exception) -> str:
    if denials.is_closed(error):
        return "Check that you may read the table and its metadata file."
    if isinstance(error, ValidationError):
        return "pyiceberg cannot read its metadata file: check it with the engine that wrote it."
    return "Check that the catalog and the table's storage can be reached."


def list_tables(catalog: Catalog, namespace: Identifier = ()) -> list[Identifier]:
    """The tables in a namespace and all below it, or in the whole catalog."""
    return Listing(catalog, namespace).all_below([namespace])


def _warn(error: ClosedNamespaceError) -> None:
    logger.warning("%s Whatever it holds is left out.", error)


class Listing:
    """Goes on past a namespace that is closed or gone, unless it is the one that was `named`."""

    def __init__(
        self,
        catalog: Catalog,
        named: Identifier | None,
        warn: Callable[[ClosedNamespaceError], None] = _warn,
    ) -> None:
        self._catalog, self._named, self._warn = catalog, named, warn
        self._closed: set[Identifier] = set()

    def all_below(self, starts: Iterable[Identifier]) -> list[Identifier]:
        found: set[Identifier] = set()
        waiting = list(seen := set(starts))
        while waiting:
            at = waiting.pop()
            found.update(self.tables_in(at) if at else ())
            # A namespace that shows its tables is open, whether or not it shows what is below it.
            below = self.namespaces_in(at, is_needed=not at)
            waiting += below - seen
            seen |= below
        return sorted(found)

    def tables_in(self, at: Identifier) -> list[Identifier]:
        return self._tolerantly(lambda own: own.list_tables(at), at, is_needed=True)

    def namespaces_in(self, at: Identifier, *, is_needed: bool = True) -> set[Identifier]:
        inner = self._tolerantly(lambda own: _namespaces(own, at), at, is_needed=is_needed)
        return {namespace for namespace in inner if namespace[: len(at)] == at != namespace}

    def _tolerantly(
        self, listing: Callable[[Catalog], list[Identifier]], at: Identifier, *, is_needed: bool
    ) -> list[Identifier]:
        try:
            return _listed(self._catalog, listing, at)
        except (ClosedNamespaceError, UnknownTableError) as error:
            is_closed = isinstance(error, ClosedNamespaceError)
            if (is_needed and at == self._named) or not (at or is_closed):
                raise
            if isinstance(error, ClosedNamespaceError) and at not in self._closed:
                self._closed.add(at)
                self._warn(error)
            return []


def _namespaces(catalog: Catalog, at: Identifier) -> list[Identifier]:
    try:
        return catalog.list_namespaces(at)
    except BadRequestError:
        # So Glue's REST endpoint says that it nests none. Deeper down, that cannot be the reason.
        if len(at) == 1:
            return []
        raise


def _listed(
    catalog: Catalog, listing: Callable[[Catalog], list[Identifier]], at: Identifier
) -> list[Identifier]:
    try:
        return calls.read(catalog.properties, lambda: listing(compat.for_one_call(catalog)))
    except NoSuchNamespaceError as error:
        raise UnknownTableError(
            f"The catalog {catalog.name!r} has no namespace {'.'.join(at)!r}. Check the spelling."
        ) from error
    except Exception as error:
        if denials.is_closed(error):
            what = f"the namespace {'.'.join(at)!r}" if at else "the namespaces"
            raise ClosedNamespaceError(
                f"Cannot list {what} of the catalog {catalog.name!r}: "
                f"{describe(error).rstrip('.')}. Check that you may list it."
            ) from error
        raise CompactionError(
            f"Cannot list the tables of the catalog {catalog.name!r}: {describe(error)}. "
            "Check that it can be reached, and that you may list them."
        ) from error
