"""What the demo lake holds, and how it is compacted.

Every Dagster process imports this, so what builds and feeds the lake lies apart, in `demo`.
"""

import os
from pathlib import Path
from typing import Any

CATALOG_NAME = "demo"
EVENTS, CUSTOMERS, ORDERS = TABLES = ("shop.events", "shop.customers", "shop.orders")
DIRECTORY = "access_logs"
FOLDER_VARIABLE = "COMPACTION_DEMO_FOLDER"
MAINTENANCE_MINUTES = 5


def lake_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or ".demo").absolute()


def catalog_properties(folder: Path) -> dict[str, str]:
    # A plain path: pyiceberg does not undo the escapes of a file:// URI.
    return {
        "type": "sql",
        "uri": f"sqlite:///{folder / 'catalog.db'}",
        "warehouse": str(folder / "warehouse"),
    }


def settings(folder: Path) -> dict[str, Any]:
    """The arguments of `compaction_definitions`."""
    return {
        "catalog": CATALOG_NAME,
        "catalog_properties": catalog_properties(folder),
        "tables": {
            EVENTS: None,
            CUSTOMERS: None,
            # Small enough to give several files, each with its own range of customers.
            ORDERS: {"strategy": "sort", "target_file_size": "2MB"},
        },
        "directories": {DIRECTORY: folder / DIRECTORY},
        # The graph names an asset by the last part of its key, so the group must name the table.
        "assets": {"group_name": "{table}"},
        "start_sensors": True,
        "maintenance": {
            "expire_older_than": "2m",
            "rewrite_manifests": True,
            "remove_orphans": True,
        },
        "maintenance_schedule": f"*/{MAINTENANCE_MINUTES} * * * *",
    }
