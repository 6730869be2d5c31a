"""Lay options over one another, then fill in those that no layer sets."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from compaction_assets.policy.compaction import Policy
from compaction_assets.policy.values import as_text

THIS_RUN = "this run"


@dataclass(frozen=True, slots=True)
class Setting:
    value: Any
    """As in JSON."""
    source: str


class ResolvedPolicy(Policy):
    """What the steps read: no option is left for them to work out."""

    target_file_size: int
    max_group_size: int
    max_concurrent_groups: int
    memory_budget: int
    quiet_period: timedelta
    sources: Mapping[str, str]
    """Where each option was set. The others have their defaults."""
    warnings: tuple[str, ...] = ()
    """About the table properties that were passed over."""

    def settings(self) -> dict[str, Setting]:
        return {name: Setting(_plain(getattr(self, name)), at) for name, at in self.sources.items()}


@dataclass(frozen=True, slots=True)
class LayeredPolicy:
    """The options that were set, and the layer that set each."""

    options: Policy = field(default_factory=Policy)
    sources: Mapping[str, str] = field(default_factory=dict)
    firm: frozenset[str] = frozenset()
    """Those given for this run or under the table's own name, which no property replaces."""

    @classmethod
    def of(cls, policy: Policy) -> "LayeredPolicy":
        return cls(policy, dict.fromkeys(policy.given(), THIS_RUN), frozenset(policy.given()))

    def under(
        self, changes: Mapping[str, Any], source: str, *, is_firm: bool = False
    ) -> "LayeredPolicy":
        """With a layer on top. A None in it undoes what the layers below have set."""
        # Our YAML loader leaves false as text.
        if changes.get("deduplicate_by", True) in (False, "false", "False", None, [], ()):
            changes = {"latest_by": None, **changes, "deduplicate_by": ()}
        options = Policy(**{**self.options.given(), **changes})
        sources = {**self.sources, **dict.fromkeys(changes, source)}
        sources = {name: sources.get(name, source) for name in options.given()}
        return LayeredPolicy(options, sources, self.firm.union(changes if is_firm else ()))

    def unattended(self) -> dict[str, Any]:
        """Partitions that only happen to share a run should not share each other's conflicts."""
        if "partial_progress" in self.sources:
            return {}
        # One snapshot, as it would be without partial progress, unless more are asked for.
        commits = {} if "max_commits" in self.sources else {"max_commits": 1}
        return {"partial_progress": True, **commits}

    def without(self, names: Container[str]) -> "LayeredPolicy":
        sources = {name: source for name, source in self.sources.items() if name not in names}
        options = Policy(**{name: getattr(self.options, name) for name in sources})
        return LayeredPolicy(options, sources, self.firm.intersection(sources))

    def resolved(self, defaults: Mapping[str, Any], warnings: Sequence[str] = ()) -> ResolvedPolicy:
        """`defaults` are the target's and the machine's, which replace those of `Policy`."""
        given = {name: value for name, value in self.options.given().items() if value is not None}
        values = {"quiet_period": timedelta(0), "warnings": tuple(warnings), **defaults, **given}
        return ResolvedPolicy.model_construct(sources={n: self.sources[n] for n in given}, **values)


def _plain(value: Any) -> Any:
    return as_text(value) if isinstance(value, timedelta | datetime) else value
