"""Find a catalog as pyiceberg does, and a table in it, with errors that say what to fix."""

import re
from collections.abc import Mapping

from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError
from pyiceberg.table import Table
from pyiceberg.typedef import Identifier
from pyiceberg.utils.config import Config

from compaction_assets.errors import CompactionError, UnsupportedTableError, describe
from compaction_assets.iceberg import nanosecond_defaults

nanosecond_defaults.register()


class UnknownTableError(CompactionError):
    """The catalog answered, and has no such table."""


def open_catalog(name: str, properties: Mapping[str, str] | None = None) -> Catalog:
    try:
        return load_catalog(name, **(properties or {}))
    except Exception as error:
        problem = describe(error)
        if not properties and name.lower() not in (known := Config().get_known_catalogs()):
            problem = f"the catalogs that are configured are {', '.join(known) or 'none'}"
        raise CompactionError(
            f"Cannot open the catalog {name!r}: {problem}. Check its name, and its "
            "settings in .pyiceberg.yaml or the PYICEBERG_CATALOG__* variables."
        ) from error


def load_table(catalog: Catalog, identifier: str | Identifier) -> Table:
    name = identifier if isinstance(identifier, str) else ".".join(identifier)
    try:
        return catalog.load_table(identifier)
    except (NoSuchTableError, NoSuchNamespaceError) as error:
        raise UnknownTableError(
            f"The catalog {catalog.name!r} has no table {name!r}. "
            "Check the spelling, and give it as namespace.table."
        ) from error
    except Exception as error:
        if unknown := re.search(r"Unsupported field type: '?(\w+)", str(error)):
            raise UnsupportedTableError(
                f"{name} has a column of the type {unknown[1]}, which cannot be carried over. "
                "Nothing was written; compact this table with another engine."
            ) from error
        if len(Catalog.identifier_to_tuple(identifier)) < 2:
            raise UnknownTableError(
                f"The table name {name!r} has no namespace. Give it as namespace.table."
            ) from error
        raise CompactionError(
            f"Cannot load {name!r} from the catalog {catalog.name!r}: {describe(error)}. "
            "Check that the catalog and the table's storage can be reached."
        ) from error
