"""What it costs to read our output, beside the files that it is held against."""

from dataclasses import dataclass

from benchmarks.results import Figure


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    name: str
    at_most: float
    seconds: float = 0
    base_seconds: float = 0
    # A wrong answer, or why there is none.
    problem: str | None = None

    def as_figure(self) -> Figure:
        target = f"at most {self.at_most}"
        if self.problem:
            return Figure(self.name, self.problem, target, False)
        ratio = self.seconds / self.base_seconds
        times = f"{self.seconds * 1e3:,.1f} ms over {self.base_seconds * 1e3:,.1f}"
        return Figure(self.name, f"{ratio:.2f} ({times})", target, ratio <= self.at_most)
