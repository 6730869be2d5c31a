"""Lay options over one another, then fill in those that no layer sets."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from compaction_assets.policy.compaction import Policy


class ResolvedPolicy(Policy):
    """What the steps read: no option is left for them to work out."""

    target_file_size: int
    max_group_size: int
    max_concurrent_groups: int
    memory_budget: int
    quiet_period: timedelta
    sources: Mapping[str, str]
    """Where each option was set. The others have their defaults."""


@dataclass(frozen=True, slots=True)
class LayeredPolicy:
    """The options that were set, and the layer that set each."""

    options: Policy = field(default_factory=Policy)
    sources: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, policy: Policy) -> "LayeredPolicy":
        return cls(policy, dict.fromkeys(policy.given(), "argument"))

    def under(self, changes: Mapping[str, Any], source: str) -> "LayeredPolicy":
        """With a layer on top. A None in it undoes what the layers below have set."""
        # Our YAML loader leaves false as text.
        if changes.get("deduplicate_by", True) in (False, "false", "False", None, [], ()):
            changes = {"latest_by": None, **changes, "deduplicate_by": ()}
        options = Policy(**{**self.options.given(), **changes})
        sources = {**self.sources, **dict.fromkeys(changes, source)}
        return LayeredPolicy(options, {name: sources.get(name, source) for name in options.given()})

    def without(self, names: Container[str]) -> "LayeredPolicy":
        sources = {name: source for name, source in self.sources.items() if name not in names}
        return LayeredPolicy(Policy(**{n: getattr(self.options, n) for n in sources}), sources)

    def resolved(self, defaults: Mapping[str, Any]) -> ResolvedPolicy:
        """`defaults` are the target's and the machine's, which replace those of `Policy`."""
        given = {name: value for name, value in self.options.given().items() if value is not None}
        values = {"quiet_period": timedelta(0), **defaults, **given}
        return ResolvedPolicy.model_construct(sources={n: self.sources[n] for n in given}, **values)
