"""What one run measured, and the median of several."""

from dataclasses import dataclass, field
from statistics import median
from typing import Literal

Verdict = Literal["right", "wrong", "failed", "timed out"]


@dataclass(frozen=True, slots=True, kw_only=True)
class Run:
    verdict: Verdict
    problem: str | None = None
    figures: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """Every run of one contender on one workload."""

    workload: str
    contender: str
    is_ours: bool
    runs: list[Run] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        """The worst of the runs: a good repeat does not excuse a bad one."""
        worst_first = ("wrong", "failed", "timed out", "right")
        return min((run.verdict for run in self.runs), key=worst_first.index)

    @property
    def medians(self) -> dict[str, float]:
        measured = [run.figures for run in self.runs if run.figures]
        names = measured[0] if measured else {}
        return {name: median(figures[name] for figures in measured) for name in names}

    def ratios_to(self, base: "Result") -> dict[str, float]:
        """Each median over `base`'s. Speed means nothing unless both kept the rows."""
        if not self.verdict == base.verdict == "right":
            return {}
        theirs = base.medians
        return {
            name: value / theirs[name] for name, value in self.medians.items() if theirs.get(name)
        }


@dataclass(frozen=True, slots=True)
class Figure:
    name: str
    measured: str
    target: str
    is_met: bool
