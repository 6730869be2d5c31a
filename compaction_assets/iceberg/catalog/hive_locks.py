"""Refuse to commit through a Hive metastore whose other writers take no lock.

pyiceberg takes the table's lock, and then replaces its metadata location unconditionally. A writer
with locks turned off does not wait for that lock, so a commit of its own could be overwritten.
"""

from pyiceberg.table import Table

from compaction_assets.errors import UnsupportedTableError
from compaction_assets.iceberg import compat

_SETTING = "engine.hive.lock-enabled"


def refuse_hive_without_locks(table: Table) -> None:
    if compat.is_hive(table.catalog) and (setting := _turning_locks_off(table)):
        raise UnsupportedTableError(
            f"{'.'.join(table.name())} is in a Hive metastore, and {setting} tells its writers to "
            "take no lock. pyiceberg relies on that lock, so a commit could overwrite theirs. "
            f"Nothing was committed. Set the table property {_SETTING}=true, or reach the table "
            "through a REST catalog."
        )


def _turning_locks_off(table: Table) -> str | None:
    """As in Iceberg Java, the table's setting beats the catalog's, and only "true" is true."""
    if _SETTING in table.properties:
        owner, settings = "table", {_SETTING: table.properties[_SETTING]}
    else:
        # Hadoop's name for it begins with "iceberg.", and engines put more in front of that.
        owner = "catalog"
        settings = {k: v for k, v in table.catalog.properties.items() if k.endswith(_SETTING)}
    off = (f"{key}={value}" for key, value in settings.items() if str(value).lower() != "true")
    return next((f"the {owner} property {setting}" for setting in off), None)
