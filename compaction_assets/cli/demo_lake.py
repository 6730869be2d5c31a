"""The demo's lake: a week of shop events, flushed to a small file every half hour.

Every Dagster process imports this for its names, so the libraries load only in `build`.
"""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

CATALOG_NAME: str = "demo"
TABLES: tuple[str, ...] = ("shop.events",)
FOLDER_VARIABLE = "COMPACTION_DEMO_FOLDER"

_DAYS = 7
_FLUSH_INTERVAL = timedelta(minutes=30)
_ACTIONS = {"view": 0.7, "search": 0.17, "add_to_cart": 0.09, "purchase": 0.04}
_COUNTRIES = ("BR", "DE", "FR", "GB", "IN", "JP", "US")


def lake_folder() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or ".demo").absolute()


def catalog_properties(folder: Path) -> dict[str, str]:
    # A plain path: pyiceberg does not undo the escapes of a file:// URI.
    return {
        "type": "sql",
        "uri": f"sqlite:///{folder / 'catalog.db'}",
        "warehouse": str(folder / "warehouse"),
    }


def build(folder: Path) -> None:
    """Create the catalog and its table in a folder that does not hold them yet."""
    import pyarrow.parquet as pq
    from pyiceberg.catalog.sql import SqlCatalog
    from pyiceberg.partitioning import PartitionField, PartitionSpec
    from pyiceberg.schema import Schema
    from pyiceberg.transforms import DayTransform
    from pyiceberg.types import DoubleType, LongType, NestedField, StringType, TimestamptzType

    folder = folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    schema = Schema(
        NestedField(1, "event_time", TimestamptzType(), required=True),
        NestedField(2, "user_id", LongType(), required=True),
        NestedField(3, "action", StringType(), required=True),
        NestedField(4, "product_id", LongType()),
        NestedField(5, "country", StringType()),
        NestedField(6, "amount", DoubleType()),
    )
    by_day = PartitionSpec(PartitionField(1, 1000, DayTransform(), "day"))
    arrow_schema = schema.as_arrow()
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)

    with SqlCatalog(CATALOG_NAME, **catalog_properties(folder)) as catalog:
        (name,) = TABLES
        catalog.create_namespace(name.partition(".")[0])
        table = catalog.create_table(name, schema, partition_spec=by_day)
        for days_ago in range(_DAYS, 0, -1):
            day = today - timedelta(days=days_ago)
            partition_folder = Path(table.location(), "data", f"day={day:%Y-%m-%d}")
            partition_folder.mkdir(parents=True)
            paths = []
            for flush in range(timedelta(days=1) // _FLUSH_INTERVAL):
                start = day + flush * _FLUSH_INTERVAL
                paths.append(str(partition_folder / f"flush-{start:%H%M}.parquet"))
                pq.write_table(_events(start, arrow_schema), paths[-1], compression="zstd")
            # One commit a day, where a real writer makes one a flush, keeps this to seconds.
            table.add_files(paths, check_duplicate_files=False)


def _events(start: datetime, schema: "pa.Schema") -> "pa.Table":
    import numpy as np
    import pyarrow as pa

    start_seconds = int(start.timestamp())
    random = np.random.default_rng(start_seconds)
    # Traffic peaks in the afternoon.
    rows = int(random.poisson(1500 - 80 * abs(start.hour - 15)))
    offsets = np.sort(random.integers(0, _FLUSH_INTERVAL // timedelta(microseconds=1), rows))
    actions = random.choice(list(_ACTIONS), rows, p=list(_ACTIONS.values()))
    columns = {
        "event_time": start_seconds * 1_000_000 + offsets,
        "user_id": random.integers(1, 50_000, rows),
        "action": actions,
        "product_id": pa.array(random.zipf(1.3, rows) % 5000, mask=actions == "search"),
        "country": random.choice(_COUNTRIES, rows),
        "amount": pa.array(random.lognormal(3.5, 0.8, rows).round(2), mask=actions != "purchase"),
    }
    return pa.table(columns).cast(schema)
