"""The options that a table's owner sets as `compaction.<option>`, and how far they may go.

Whoever runs the lake decides on erasing and on deduplication, so a property only makes those
milder. One that would not is passed over with a warning: the lake's settings may have changed
since it was written.
"""

import difflib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.policy.compaction import ONLY_FOR, Policy
from compaction_assets.policy.maintenance import AGE_OF_STEP, ERASING_STEPS, Maintenance
from compaction_assets.policy.maintenance_layers import MaintenanceLayers
from compaction_assets.policy.resolution import LayeredPolicy
from compaction_assets.policy.times import cutoff_of
from compaction_assets.policy.values import Options, no_such, remedy_for

PREFIX = "compaction."
SOURCE = "a table property"

_MODELS: dict[str, type[Options]] = {
    name: model for model in (Policy, Maintenance) for name in model.model_fields
}
_REFUSED = {
    **dict.fromkeys(ONLY_FOR["directory"], "it applies only to a directory"),
    **dict.fromkeys(("branch", "staging_location"), "it must be known before the table is read"),
    **dict.fromkeys(("rewrite_all", "expire_snapshot_ids"), "it is meant for a single run"),
    "orphan_inventory": "it decides what is erased, so only the lake's settings may name one",
}
_SHARED_RESOURCES = ("memory_budget", "max_concurrent_groups")
_HARMLESS = ("rewrite_manifests", "compute_stats", "compute_partition_stats")


def options_among(properties: Mapping[str, str]) -> dict[str, str]:
    return {key: text for key, text in properties.items() if key.strip().lower().startswith(PREFIX)}


def is_enabled(properties: Mapping[str, str]) -> bool | None:
    """None if they do not say. No other property can be at fault here."""
    return TableProperties.of(properties, only="enabled").values.get("enabled")


@dataclass(frozen=True, slots=True)
class Retention:
    """What a table's own `history.expire` properties keep."""

    age_ms: int
    snapshots: int


@dataclass(slots=True)
class TableProperties:
    values: dict[str, Any]
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, properties: Mapping[str, str], only: str | None = None) -> "TableProperties":
        """Raises for a bad property, or with `only`, just if that option's is."""
        found = cls({})
        for key, text in sorted(properties.items()):
            # Iceberg's own properties have hyphens.
            name = key.strip().lower().removeprefix(PREFIX).replace("-", "_")
            if only and name != only:
                continue
            if "." in name and not difflib.get_close_matches(name, _MODELS, cutoff=0.85):
                found.warnings.append(f"The table property {key} is another tool's, it seems.")
            elif found.values.setdefault(name, value := _parsed(key, name, text)) != value:
                raise InvalidPolicyError(f"The table property {key} is spelled twice. Remove one.")
        return found

    def over(self, given: LayeredPolicy, machine: Mapping[str, int]) -> LayeredPolicy:
        """Above the lake's defaults, and below what is given for this run or this table."""
        changes, lake = dict[str, Any](), given.options
        if lake.deduplicate_by and not lake.enabled:
            # Only a property can have turned it on.
            changes["deduplicate_by"] = ()
        for name, value in self.values.items():
            if _MODELS[name] is not Policy or value == given.options.given().get(name):
                continue
            if name in given.firm and name not in changes:
                if name in ("enabled", "deduplicate_by") and not value:
                    self._overruled(name)
            elif name in ("deduplicate_by", "latest_by") and value:
                self._too_harsh(name)
            elif name == "where" and lake.where and lake.deduplicate_by:
                self._pass_over(name, "the lake's own filter says what is deduplicated")
            elif name in _SHARED_RESOURCES and value > (getattr(lake, name) or machine[name]):
                self._pass_over(name, "it may only lower what the run has")
            else:
                changes[name] = value
        if changes.get("strategy") == "binpack" and "sort_by" not in given.firm:
            changes.setdefault("sort_by", ())
        if lake.strategy == "binpack" and "strategy" in given.firm:
            changes.pop("sort_by", None)
        try:
            return given.under(changes, SOURCE) if changes else given
        except InvalidPolicyError as error:
            names = ", ".join(PREFIX + name for name in changes)
            raise InvalidPolicyError(f"With the table properties {names}: {error}") from None

    def maintenance(
        self, layers: MaintenanceLayers, retention: Retention, *, may_erase: bool = True
    ) -> Maintenance | None:
        """`may_erase` is off where only a property has turned a paused table on."""
        if not may_erase:
            layers = layers.under(dict.fromkeys(ERASING_STEPS, False))
        lake, changes = layers.resolved(), dict[str, Any]()
        for name, value in self.values.items():
            if _MODELS[name] is not Maintenance:
                continue
            is_milder = None if name in _HARMLESS else _is_milder(name, value, lake, retention)
            if name in layers.firm:
                if is_milder:
                    self._overruled(name)
            elif name in _HARMLESS or is_milder:
                changes[name] = value
            elif is_milder is False:
                self._too_harsh(name)
        if lake and "checkpoint_keys" in changes:
            changes["checkpoint_keys"] = (*lake.checkpoint_keys, *changes["checkpoint_keys"])
        for step, age in AGE_OF_STEP.items():
            if changes.get(step) is False:
                changes.pop(age, None)
        return layers.under(changes).resolved() if changes else lake

    def _overruled(self, name: str) -> None:
        self._pass_over(name, "what is given for this run, or under the table's name, comes first")

    def _too_harsh(self, name: str) -> None:
        self._pass_over(name, "a property may only make erasing and deduplication milder")

    def _pass_over(self, name: str, why: str) -> None:
        self.warnings.append(f"The table property {PREFIX}{name} was passed over: {why}.")


def _is_milder(name: str, value: Any, lake: Maintenance | None, kept: Retention) -> bool | None:
    """None if it changes nothing."""
    if name in ERASING_STEPS:
        is_on = bool(lake) and _asks_for(name, lake)
        return None if value == is_on else not value
    is_about_orphans = "orphan" in name
    if not lake or not _asks_for("remove_orphans" if is_about_orphans else "expire", lake):
        return None
    now = time.time()
    match name:
        case "expire_older_than" | "orphans_older_than":
            if not (is_about_orphans or lake.expires_by_age):
                return None
            age = lake.orphan_age if is_about_orphans else lake.expire_older_than
            cutoff = now - kept.age_ms / 1000 if age is None else cutoff_of(age, now)
            gain = cutoff - cutoff_of(value, now)
        case "retain_last":
            gain = value - (lake.retain_last or kept.snapshots)
        case "checkpoint_keys":
            gain = len(set(value) - set(lake.checkpoint_keys))
        case "keep_checkpoints":
            gain = value - lake.keep_checkpoints
        case _:
            gain = getattr(lake, name) - value
    return bool(gain > 0) if gain else None


def _asks_for(step: str, lake: Maintenance | None) -> bool:
    if lake is None:
        return False
    asked = {"expire": lake.expires, "remove_orphans": lake.orphan_age is not None}
    return asked.get(step, lake.clean_expired_metadata)


def _parsed(key: str, name: str, text: str) -> Any:
    if name not in _MODELS:
        known = [PREFIX + each for each in _MODELS if each not in _REFUSED]
        raise InvalidPolicyError(
            f"Rename or remove the table property {key}. {no_such('option', key, known)}"
        )
    if name in _REFUSED:
        raise InvalidPolicyError(
            f"The table property {key} cannot be used, as {_REFUSED[name]}. Remove it."
        )
    if name == "deduplicate_by" and text.strip().lower() in ("false", ""):
        return ()
    try:
        return _adapter(name).validate_python(text.strip())
    except ValidationError as error:
        remedy = remedy_for(error.errors()[0])
    raise InvalidPolicyError(f"The table property {key} cannot be {text!r}: {remedy}.")


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    declared = _MODELS[name].model_fields[name]
    parts: Any = (declared.annotation, *declared.metadata)
    return TypeAdapter(Annotated[parts] if declared.metadata else parts[0])
