"""Lay a pattern's, a table's and a run's maintenance options over those that they inherit.

The nearest layer that speaks of a step decides whether it runs. A step that is off keeps its age,
so that turning it on again never falls back on a shorter one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.policy import Maintenance
from compaction_assets.policy.maintenance import AGE_OF_STEP, STEPS
from compaction_assets.policy.values import no_such

_ASKING = (*AGE_OF_STEP.values(), "expire_snapshot_ids")
_DETAILS = (
    *AGE_OF_STEP.items(),
    ("expire", "expire_snapshot_ids"),
    ("keep_checkpoints", "checkpoint_keys"),
)
_SWITCH = TypeAdapter(bool)


@dataclass(frozen=True, slots=True)
class MaintenanceLayers:
    options: Mapping[str, Any] = field(default_factory=dict)
    firm: frozenset[str] = frozenset()
    """Those given for this run or under the table's own name, which no property replaces."""

    @classmethod
    def of(cls, given: Maintenance) -> "MaintenanceLayers":
        options = {name: getattr(given, name) for name in given.model_fields_set}
        return cls(options, _decided_by(options))

    def turned_off(self, *, is_firm: bool = False) -> "MaintenanceLayers":
        options = {**self.options, **dict.fromkeys(STEPS, False)}
        return MaintenanceLayers(options, self.firm.union(STEPS if is_firm else ()))

    def under(self, own: Mapping[str, Any], *, is_firm: bool = False) -> "MaintenanceLayers":
        """With `own` on top. Refuses whatever would not resolve."""
        if not own:
            return self
        for name in own.keys() - Maintenance.model_fields.keys():
            raise InvalidPolicyError(no_such("option", name, Maintenance.model_fields))
        options = {**self.options, **own}
        for switch, detail in _DETAILS:
            if own.get(detail) not in (None, [], ()):
                if _is_off(own, switch):
                    raise InvalidPolicyError(
                        f"{detail} cannot be given while {switch} is false. Remove one of them."
                    )
                if _is_off(options, switch):
                    del options[switch]
        layers = MaintenanceLayers(options, self.firm.union(_decided_by(own) if is_firm else ()))
        resolved = layers.resolved()
        for step, age in AGE_OF_STEP.items():
            if age in own and own[age] is None and resolved and getattr(resolved, step):
                raise InvalidPolicyError(
                    f"{age} has no value. Give a duration such as 30d, or leave it out. To erase "
                    f"nothing, give {step}: false."
                )
        return layers

    def resolved(self) -> Maintenance | None:
        """None if there is nothing to do."""
        options = dict(self.options)
        for switch, detail in (
            *_DETAILS,
            ("expire", "retain_last"),
            ("remove_orphans", "orphan_inventory"),
        ):
            if _is_off(options, switch):
                options.pop(detail, None)
        off = [step for step in STEPS if _is_off(options, step)]
        is_asked = any(step in options and step not in off for step in STEPS) or any(
            options.get(name) not in (None, [], ()) for name in _ASKING
        )
        return Maintenance(**options) if is_asked or (options and not off) else None


def _decided_by(options: Mapping[str, Any]) -> frozenset[str]:
    given = {name for name, value in options.items() if value not in (None, [], ())}
    return frozenset(given | {switch for switch, detail in _DETAILS if detail in given})


def _is_off(options: Mapping[str, Any], switch: str) -> bool:
    try:
        return not _SWITCH.validate_python(options.get(switch, True))
    except ValidationError:
        # `Maintenance` refuses it, and says why.
        return False
