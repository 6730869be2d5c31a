"""Refuse a table whose catalog cannot take our commit, before any work is spent on it."""

from pyiceberg.table import Table

from compaction_assets.errors import UnsupportedTableError
from compaction_assets.iceberg import compat

_LOCKS = "engine.hive.lock-enabled"


def refuse_uncommittable(table: Table) -> None:
    """Sends no request, so it cannot tell whether the user may write."""
    if reason := compat.why_no_commits(table.catalog):
        raise UnsupportedTableError(
            f"The catalog {table.catalog.name!r} cannot take a commit to {'.'.join(table.name())}: "
            f"{reason}. Nothing was committed. Reach the table through a REST catalog that updates "
            "tables, or a SQL, Glue or Hive catalog."
        )
    # pyiceberg takes the table's lock, and then replaces its metadata location unconditionally.
    if compat.is_hive(table.catalog) and (setting := _turning_locks_off(table)):
        raise UnsupportedTableError(
            f"{'.'.join(table.name())} is in a Hive metastore, and {setting} tells its writers to "
            "take no lock. pyiceberg relies on that lock, so a commit could overwrite theirs. "
            f"Nothing was committed. Set the table property {_LOCKS}=true, or reach the table "
            "through a REST catalog."
        )


def _turning_locks_off(table: Table) -> str | None:
    """As in Iceberg Java, the table's setting beats the catalog's, and only "true" is true."""
    if _LOCKS in table.properties:
        owner, settings = "table", {_LOCKS: table.properties[_LOCKS]}
    else:
        # Hadoop's name for it begins with "iceberg.", and engines put more in front of that.
        owner = "catalog"
        settings = {k: v for k, v in table.catalog.properties.items() if k.endswith(_LOCKS)}
    off = (f"{key}={value}" for key, value in settings.items() if str(value).lower() != "true")
    return next((f"the {owner} property {setting}" for setting in off), None)
