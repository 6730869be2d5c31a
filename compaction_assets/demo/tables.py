"""Build the demo's tables and directory, as writers that flush often would have left them."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.table.sorting import SortField, SortOrder
from pyiceberg.transforms import DayTransform, IdentityTransform

from compaction_assets.demo import demo_lake, rows
from compaction_assets.demo.upserts import upsert_all

_Maker = Callable[[datetime, timedelta, int], pa.Table]

_DAY = timedelta(days=1)
_HOUR = timedelta(hours=1)
# Without this, each of the live writer's commits would leave a metadata file for good.
_PROPERTIES = {"write.metadata.delete-after-commit.enabled": "true"}


def build(folder: Path) -> None:
    """Create the catalog, its tables and the directory in a folder that does not hold them yet."""
    folder = folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    with SqlCatalog(demo_lake.CATALOG_NAME, **demo_lake.catalog_properties(folder)) as catalog:
        catalog.create_namespace("shop")
        _build_events(catalog)
        _build_customers(catalog)
        _build_orders(catalog)
    for day in _last_days(3):
        logs = folder / demo_lake.DIRECTORY / f"date={day:%Y-%m-%d}"
        _write(logs, _flushes(rows.requests, day, _HOUR))


def _build_events(catalog: Catalog) -> None:
    by_day = PartitionSpec(PartitionField(1, 1000, DayTransform(), "day"))
    table = catalog.create_table(
        demo_lake.EVENTS, rows.EVENTS, partition_spec=by_day, properties=_PROPERTIES
    )
    for day in _last_days(7):
        folder = Path(table.location(), "data", f"day={day:%Y-%m-%d}")
        paths = _write(folder, _flushes(rows.events, day, _HOUR / 2), rows.EVENTS.as_arrow())
        # One commit a day, where a real writer makes one a flush, keeps this to seconds.
        table.add_files(paths, check_duplicate_files=False)


def _build_customers(catalog: Catalog) -> None:
    table = catalog.create_table(demo_lake.CUSTOMERS, rows.CUSTOMERS, properties=_PROPERTIES)
    upsert_all(table, _flushes(rows.customers, _last_days(1)[0], _HOUR))


def _build_orders(catalog: Catalog) -> None:
    by_customer = SortOrder(SortField(source_id=2, transform=IdentityTransform()))
    table = catalog.create_table(
        demo_lake.ORDERS, rows.ORDERS, sort_order=by_customer, properties=_PROPERTIES
    )
    days = _last_days(7)
    flushes = (flush for day in days for flush in _flushes(rows.orders, day, _HOUR, scale=4))
    paths = _write(Path(table.location(), "data"), flushes, rows.ORDERS.as_arrow())
    table.add_files(paths, check_duplicate_files=False)


def _last_days(count: int) -> list[datetime]:
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    return [today - ago * _DAY for ago in range(count, 0, -1)]


def _flushes(
    make: _Maker, day: datetime, interval: timedelta, scale: int = 1
) -> Iterator[pa.Table]:
    for number in range(_DAY // interval):
        start = day + number * interval
        yield make(start, interval, scale * rows.traffic(start))


def _write(folder: Path, flushes: Iterator[pa.Table], schema: pa.Schema | None = None) -> list[str]:
    folder.mkdir(parents=True)
    paths: list[str] = []
    for number, flush in enumerate(flushes):
        paths.append(str(folder / f"flush-{number:03}.parquet"))
        pq.write_table(flush.cast(schema or flush.schema), paths[-1], compression="zstd")
    return paths
