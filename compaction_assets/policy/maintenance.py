"""The options of maintenance."""

import time
from datetime import datetime, timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.policy.times import cutoff_of
from compaction_assets.policy.values import (
    Age,
    Count,
    Options,
    Text,
    not_a_switch,
    parse_ids,
    parse_keys,
)

AGE_OF_STEP = {"expire": "expire_older_than", "remove_orphans": "orphans_older_than"}
"""The steps that erase. Giving a step's age asks for the step."""
ERASING_STEPS = (*AGE_OF_STEP, "clean_expired_metadata")
STEPS = (
    *AGE_OF_STEP,
    "rewrite_manifests",
    "compute_stats",
    "compute_partition_stats",
    "clean_expired_metadata",
)


class Maintenance(Options):
    """Which space to give back. Each step is off until it is asked for."""

    expire: bool = Field(
        default=False,
        description="Expire snapshots by the table's retention, and erase their files.",
    )
    expire_older_than: Age | None = Field(
        default=None,
        description="Expire snapshots older than this, such as 7d or 2026-01-31, whatever the "
        "table's own age limit.",
    )
    retain_last: Annotated[Count, Field(ge=1)] | None = Field(
        default=None,
        description="In an expiry, keep this many snapshots of each branch, however old. Default: "
        "the table's setting, or 1.",
    )
    expire_snapshot_ids: Annotated[tuple[int, ...], BeforeValidator(parse_ids)] = Field(
        default=(),
        description="Expire these snapshots, whatever their age or retain_last, and erase "
        "their files. An unknown id only warns.",
    )
    clean_expired_metadata: bool = Field(
        default=False, description="Remove the schemas and partition specs that nothing uses."
    )
    keep_checkpoints: bool = Field(
        default=True, description="Keep history back to streaming writers' last checkpoints."
    )
    checkpoint_keys: Annotated[tuple[Text, ...], BeforeValidator(parse_keys)] = Field(
        default=(),
        description="Summary keys in which other writers keep offsets. History is kept back to "
        "the last snapshot with each.",
    )
    remove_orphans: bool = Field(
        default=False, description="Delete files that nothing reaches and that are 3 days old."
    )
    orphans_older_than: Age | None = Field(
        default=None, description="Delete files that nothing reaches and that are this old."
    )
    orphan_inventory: Text | None = Field(
        default=None,
        description="A Parquet or CSV file, or S3 Inventory's manifest.json, in which to look for "
        "orphans instead of listing the storage.",
    )
    allow_recent_orphans: bool = Field(
        default=False, description="Allow an age under one day, which can break a running writer."
    )
    max_orphan_share: Annotated[float, BeforeValidator(not_a_switch)] = Field(
        default=0.5, ge=0, le=1, description="Stop if a larger share of the data files are orphans."
    )
    rewrite_manifests: bool = Field(
        default=False, description="Merge small manifests, clustered by partition."
    )
    compute_stats: bool = Field(
        default=False, description="Estimate each column's distinct values, for query planners."
    )
    compute_partition_stats: bool = Field(
        default=False,
        description="Write the partition statistics file, with each partition's counts.",
    )

    def __init__(self, /, **options: Any) -> None:
        super().__init__(**options)
        for step, age_name in AGE_OF_STEP.items():
            is_off = step in self.model_fields_set and not getattr(self, step)
            if is_off and getattr(self, age_name) is not None:
                raise InvalidPolicyError(
                    f"{age_name} cannot be given while {step} is false, since an age asks for "
                    "that step. Remove one of them."
                )
        if self.expire_snapshot_ids and "expire" in self.model_fields_set and not self.expire:
            raise InvalidPolicyError(
                "expire_snapshot_ids cannot be given while expire is false. Remove one of them."
            )
        if self.orphan_inventory and self.orphan_age is None:
            raise InvalidPolicyError(
                "orphan_inventory cannot be given alone, since it only says where to look. Add "
                "remove_orphans."
            )
        if self.retain_last and not self.expires:
            raise InvalidPolicyError(
                "retain_last cannot be given alone, since it only limits an expiry. Add expire, "
                "which also keeps the table's retention age, or give expire_older_than an age."
            )
        if self.checkpoint_keys and not self.keep_checkpoints:
            raise InvalidPolicyError(
                "checkpoint_keys cannot be given while keep_checkpoints is off. Remove one of them."
            )
        age, now = self.orphan_age, time.time()
        if age is not None and cutoff_of(age, now) > now - 86_400 and not self.allow_recent_orphans:
            raise InvalidPolicyError(
                "orphans_older_than cannot be under one day: files that a writer has not committed "
                "yet look like orphans. If no writer takes that long, set allow_recent_orphans."
            )
        if not (self.expires or age is not None or any(getattr(self, step) for step in STEPS)):
            raise InvalidPolicyError(
                "No maintenance was asked for. Give expire, remove_orphans or rewrite_manifests, "
                "or compute_stats."
            )

    @property
    def expires(self) -> bool:
        return self.expires_by_age or bool(self.expire_snapshot_ids)

    @property
    def expires_by_age(self) -> bool:
        return self.expire or self.expire_older_than is not None

    @property
    def computes_stats(self) -> bool:
        return self.compute_stats or self.compute_partition_stats

    @property
    def orphan_age(self) -> timedelta | datetime | None:
        if self.orphans_older_than is None and self.remove_orphans:
            return timedelta(days=3)
        return self.orphans_older_than
