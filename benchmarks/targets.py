"""Hold one workload's results against what compaction-assets aims for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.contenders.registry import (
    COMMAND_LINE,
    DAGSTER,
    OURS,
    PEERS,
    PLAIN_COPY,
    RE_ENCODING,
    SPARK,
    WARM,
)
from benchmarks.results import Result

# Of a process's first call.
_SPEED_UPS = {
    "lineitem": 3,
    "lineitem-spark": 3,
    "lineitem-1gb": 4,
    "lineitem-1gb-spark": 4,
    "flights": 5,
    "events": 4,
    "upserts": 4,
    "standard": 4,
    "large": 5,
    "large-spark": 4,
    "large-one-partition": 4,
    "large-repeating": 1.3,
    "large-shuffled": 1,
    "lineitem-sorted": 2,
    "tiny-files": 2.5,
    "standard-s3": 2,
    "lineitem-s3": 3,
    "tiny-files-s3": 3,
}
_SPEED_UPS_OVER_SPARK = {"large-shuffled": 2}
_WARM_SPEED_UPS = {"lineitem": 4, "lineitem-spark": 4}
_DAGSTER_EXTRA_SECONDS = {"large": 3}
_OVER_RE_ENCODING = (("Size", "output_bytes", 1.03), ("DuckDB's scan", "scan_seconds", 1))


@dataclass(frozen=True, slots=True, kw_only=True)
class Standing:
    workload: str
    figure: str
    measured: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def is_met(self) -> bool | None:
        """None where the figure is only shown."""
        if self.at_least is not None:
            return self.measured >= self.at_least
        return None if self.at_most is None else self.measured <= self.at_most


def standings(results: Sequence[Result]) -> Iterator[Standing]:
    """Every figure whose two sides both ran and kept the rows."""
    workload = results[0].workload
    right = {result.contender: result.medians for result in results if result.verdict == "right"}
    if not (ours := right.get(OURS.name)):
        return

    def standing(figure: str, measured: float, **bound: float | None) -> Standing:
        return Standing(workload=workload, figure=figure, measured=measured, **bound)

    for label, own, name, least in (
        ("First call", ours, "call_seconds", _SPEED_UPS.get(workload)),
        ("Warm call", right.get(WARM.name), "call_seconds", _WARM_SPEED_UPS.get(workload)),
        ("Process", ours, "process_seconds", 1),
    ):
        times = [(right[peer][name], peer) for peer in PEERS if name in right.get(peer, ())]
        if own and times:
            seconds, peer = min(times)
            figure = f"{label}: times as fast as the fastest peer, {peer}"
            yield standing(figure, seconds / own[name], at_least=least)
    fastest = sorted((right[peer]["call_seconds"], peer) for peer in PEERS if peer in right)
    if fastest and "requests" in ours:
        share = ours["requests"] / right[peer := fastest[0][1]]["requests"]
        yield standing(f"Requests over those of {peer}", share, at_most=1)
    if (spark := right.get(SPARK.name)) and (least := _SPEED_UPS_OVER_SPARK.get(workload)):
        speed_up = spark["call_seconds"] / ours["call_seconds"]
        yield standing("Call: times as fast as spark", speed_up, at_least=least)
    if "copied_share" in ours:
        share = ours["copied_share"] + ours["transcoded_share"]
        yield standing("Share of input bytes copied or transcoded", share)
    if copy := right.get(PLAIN_COPY.name):
        yield standing("Call over a plain copy", ours["call_seconds"] / copy["call_seconds"])
    if encoded := right.get(RE_ENCODING.name):
        for label, name, limit in _OVER_RE_ENCODING:
            yield standing(f"{label} over re-encoding", ours[name] / encoded[name], at_most=limit)
    if (run := right.get(DAGSTER.name)) and (command := right.get(COMMAND_LINE.name)):
        yield standing(
            "Seconds that Dagster adds to the command line",
            run["call_seconds"] - command["call_seconds"],
            at_most=_DAGSTER_EXTRA_SECONDS.get(workload),
        )
