"""The options of maintenance."""

from datetime import timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.policy.values import Duration, Options, Text, not_a_switch, parse_keys

AGE_OF_STEP = {"expire": "expire_older_than", "remove_orphans": "orphans_older_than"}
"""The steps that erase. Giving a step's age asks for the step."""
STEPS = (*AGE_OF_STEP, "rewrite_manifests")


class Maintenance(Options):
    """Which space to give back. Each step is off until it is asked for."""

    expire: bool = Field(
        default=False,
        description="Expire snapshots by the table's retention, and erase their files.",
    )
    expire_older_than: Duration | None = Field(
        default=None,
        description="Expire snapshots older than this, such as 7d, whatever the table's own age "
        "limit.",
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
    orphans_older_than: Duration | None = Field(
        default=None, description="Delete files that nothing reaches and that are this old."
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

    def __init__(self, /, **options: Any) -> None:
        super().__init__(**options)
        for step, age_name in AGE_OF_STEP.items():
            is_off = step in self.model_fields_set and not getattr(self, step)
            if is_off and getattr(self, age_name) is not None:
                raise InvalidPolicyError(
                    f"{age_name} cannot be given while {step} is false, since an age asks for "
                    "that step. Remove one of them."
                )
        if self.checkpoint_keys and not self.keep_checkpoints:
            raise InvalidPolicyError(
                "checkpoint_keys cannot be given while keep_checkpoints is off. Remove one of them."
            )
        age = self.orphan_age
        if age is not None and age < timedelta(days=1) and not self.allow_recent_orphans:
            raise InvalidPolicyError(
                "orphans_older_than cannot be under one day: files that a writer has not committed "
                "yet look like orphans. If no writer takes that long, set allow_recent_orphans."
            )
        if not (self.expires or age is not None or any(getattr(self, step) for step in STEPS)):
            raise InvalidPolicyError(
                "No maintenance was asked for. Give expire, remove_orphans or rewrite_manifests."
            )

    @property
    def expires(self) -> bool:
        return self.expire or self.expire_older_than is not None

    @property
    def orphan_age(self) -> timedelta | None:
        if self.orphans_older_than is None and self.remove_orphans:
            return timedelta(days=3)
        return self.orphans_older_than
