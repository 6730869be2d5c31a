"""Find a catalog as pyiceberg does, and a table in it, with errors that say what to fix."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.table import Table
from pyiceberg.typedef import Identifier
from pyiceberg.utils.config import Config, merge_config

from compaction_assets.errors import CompactionError, describe
from compaction_assets.iceberg import compat
from compaction_assets.iceberg.catalog import calls
from compaction_assets.iceberg.compat.types import support_opaque_types
from compaction_assets.iceberg.refusals import unsupported

# Few, since here a wrong address is likelier than a passing fault.
_OPENING_ATTEMPTS = 3


class UnknownTableError(CompactionError):
    """The catalog answered, and has no such table."""


def open_catalog(name: str, properties: Mapping[str, str] | None = None) -> Catalog:
    try:
        # Read afresh: pyiceberg's own copy dates from its import, which may precede a .env file.
        configured = Config().get_catalog_config(name) or {}
        settings: dict[str, Any] = merge_config(configured, dict(properties or {}))
        return calls.read(settings, lambda: load_catalog(name, **settings), _OPENING_ATTEMPTS)
    except Exception as error:
        problem = describe(error)
        if not properties and name.lower() not in (known := Config().get_known_catalogs()):
            problem = f"only {', '.join(known)} can be named" if known else "none is configured"
        raise CompactionError(
            f"Cannot open the catalog {name!r}: {problem}. Check its name, and its "
            "settings in .pyiceberg.yaml or the PYICEBERG_CATALOG__* variables."
        ) from error


def load_table(catalog: Catalog, identifier: str | Identifier) -> Table:
    """As `catalog.load_table`, but also with the column types that pyiceberg cannot load."""
    name = identifier if isinstance(identifier, str) else ".".join(identifier)
    compat.support_nanosecond_defaults()
    support_opaque_types()
    try:
        return calls.read(catalog.properties, lambda: catalog.load_table(identifier))
    except (NoSuchTableError, NoSuchNamespaceError) as error:
        raise UnknownTableError(
            f"The catalog {catalog.name!r} has no table {name!r}. "
            "Check the spelling, and give it as namespace.table."
        ) from error
    except Exception as error:
        if unknown := re.search(r"Unsupported field type: '?(\w+)", str(error)):
            raise unsupported(f"{name} has a column of the type {unknown[1]}") from error
        if len(Catalog.identifier_to_tuple(identifier)) < 2:
            raise UnknownTableError(
                f"The table name {name!r} has no namespace. Give it as namespace.table."
            ) from error
        raise CompactionError(
            f"Cannot load {name!r} from the catalog {catalog.name!r}: {describe(error)}. "
            "Check that the catalog and the table's storage can be reached."
        ) from error


def list_tables(catalog: Catalog, namespace: Identifier = ()) -> list[Identifier]:
    """The tables in a namespace and all below it, or in the whole catalog."""
    found: set[Identifier] = set()
    seen, waiting = {namespace}, [namespace]
    while waiting:
        at = waiting.pop()
        found.update(tables_in(catalog, at) if at else ())
        below = namespaces_in(catalog, at)
        waiting += below - seen
        seen |= below
    return sorted(found)


def tables_in(catalog: Catalog, namespace: Identifier) -> list[Identifier]:
    return _listed(catalog, catalog.list_tables, namespace)


def namespaces_in(catalog: Catalog, at: Identifier) -> set[Identifier]:
    inner = _listed(catalog, catalog.list_namespaces, at)
    return {namespace for namespace in inner if namespace[: len(at)] == at != namespace}


def _listed(
    catalog: Catalog, listing: Callable[[Identifier], list[Identifier]], at: Identifier
) -> list[Identifier]:
    try:
        return calls.read(catalog.properties, partial(listing, at))
    except NoSuchNamespaceError as error:
        raise UnknownTableError(
            f"The catalog {catalog.name!r} has no namespace {'.'.join(at)!r}. Check the spelling."
        ) from error
    except Exception as error:
        raise CompactionError(
            f"Cannot list the tables of the catalog {catalog.name!r}: {describe(error)}. "
            "Check that it can be reached, and that you may list them."
        ) from error
