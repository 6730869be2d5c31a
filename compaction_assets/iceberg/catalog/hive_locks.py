"""The former name of `refuse_uncommittable`, by which maintenance still calls it."""

from compaction_assets.iceberg.catalog.committable import refuse_uncommittable

refuse_hive_without_locks = refuse_uncommittable
