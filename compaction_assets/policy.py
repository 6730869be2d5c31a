"""The one list of options. Flags, YAML keys and Dagster run config all derive from it."""

import difflib
import re
from collections.abc import Collection, Container
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    PlainSerializer,
    TypeAdapter,
    ValidationError,
)

from compaction_assets.errors import InvalidPolicyError

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
_DAYS_PER_CALENDAR_UNIT = {
    **dict.fromkeys(("mo", "mon", "month", "months"), 30),
    **dict.fromkeys(("y", "yr", "year", "years"), 365),
}
# Larger values overflow dates and 64-bit sizes.
_LONGEST = timedelta(days=1_000_000)
_LARGEST_BYTES = 2**62
_QUANTITY = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", re.IGNORECASE)
_SORT_TERM = re.compile(r"(.+?)(?:\s+(asc|desc))?(?:\s+nulls\s+(first|last))?", re.IGNORECASE)

ONLY_FOR = {
    "table": ("where", "branch", "delete_file_threshold", "max_overlap_depth", "staging_location"),
    "directory": ("name_pattern", "max_columns", "assume_plain"),
}
AGE_OF_STEP = {"expire": "expire_older_than", "remove_orphans": "orphans_older_than"}
"""The steps that erase. Giving a step's age asks for the step."""


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


def _parse_size(value: Any) -> Any:
    if not isinstance(value, str):
        return _not_a_switch(value)
    # Pydantic alone would read "1,5GB" as one byte.
    if (quantity := _QUANTITY.fullmatch(value)) and (quantity[2] or float(quantity[1]) % 1 == 0):
        try:
            return int(TypeAdapter(ByteSize).validate_python(value))
        except (ValidationError, OverflowError):
            pass
    raise ValueError("give a number of bytes, or a size such as 512MB or 1.5GiB")


def _parse_duration(value: Any) -> timedelta:
    seconds = value.total_seconds() if isinstance(value, timedelta) else _seconds_in(str(value))
    if seconds > _LONGEST.total_seconds():
        raise ValueError(f"give at most {_LONGEST.days}d")
    return value if isinstance(value, timedelta) else timedelta(seconds=seconds)


def _seconds_in(text: str) -> float:
    if quantity := _QUANTITY.fullmatch(text):
        amount, unit = float(quantity[1]), quantity[2].lower()
        if quantity[2] == "M":
            raise ValueError(
                f"M could mean minutes or months. Write {amount:g}min for minutes, or days for "
                f"months, as in {amount * 30:g}d"
            )
        if days := _DAYS_PER_CALENDAR_UNIT.get(unit):
            raise ValueError(
                f"months and years vary in length. Give days, as in {amount * days:g}d"
            )
        if unit in _SECONDS_PER_UNIT or (amount == 0 and not unit):
            return amount * _SECONDS_PER_UNIT.get(unit, 0)
    raise ValueError("give a duration with its unit, such as 30s, 10m, 2h or 3d")


def _check_text(text: str) -> str:
    if not text.strip():
        raise ValueError("it is blank. Give a value, or leave the option out")
    return text


def _parse_keys(value: Any) -> list[str]:
    items = [value] if isinstance(value, str) else value
    if isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
        keys = [part.strip() for item in items for part in item.split(",")]
        if not all(keys):
            raise ValueError("a key is blank. Give each a name, or leave the option out")
        if any(len(key.split()) > 1 for key in keys):
            raise ValueError("a key has whitespace in it. Put commas between keys")
        return keys
    raise ValueError("give keys of snapshot summaries, as a list or with commas between them")


def _parse_columns(value: Any) -> Any:
    items = [value] if isinstance(value, str) else value or []
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise ValueError("give column names, as a list or with commas between them")
    # Not the comma in bucket(16, id).
    return [part.strip() for item in items for part in re.split(r",(?![^(]*\))", item)]


def _check_pattern(pattern: str) -> str:
    try:
        if re.compile(pattern).groups:
            return pattern
    except re.error as error:
        raise ValueError(f"it is no regular expression ({error})") from None
    raise ValueError("put parentheses around the parts of a name that its group shares")


def split_sort_term(text: str, names: Container[str]) -> tuple[str, bool, bool]:
    """What to sort by, whether it descends, and whether nulls come first."""
    # A column's own name wins over anything that it may look like.
    if text in names or not (parts := _SORT_TERM.fullmatch(text)):
        return text, False, True
    descending = (parts[2] or "").lower() == "desc"
    return parts[1], descending, parts[3].lower() == "first" if parts[3] else not descending


Count = Annotated[int, BeforeValidator(_not_a_switch)]
Size = Annotated[int, Field(gt=0, le=_LARGEST_BYTES), BeforeValidator(_parse_size)]
Duration = Annotated[
    timedelta,
    Field(ge=timedelta(0)),
    BeforeValidator(_parse_duration),
    PlainSerializer(lambda duration: f"{duration.total_seconds():f}s", when_used="json"),
]
Text = Annotated[str, AfterValidator(_check_text)]
Columns = Annotated[tuple[Text, ...], BeforeValidator(_parse_columns)]


class _Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def __init__(self, /, **options: Any) -> None:
        try:
            super().__init__(**options)
        except ValidationError as error:
            known = list(type(self).model_fields)
            problems = (_explain(problem, known) for problem in error.errors())
            raise InvalidPolicyError(" ".join(problems)) from None


class Policy(_Options):
    """What to compact, and how. An unset option falls back on the table, then on Java's default.

    >>> Policy(target_file_size="256MB", where="day >= '2026-01-01'").target_file_size
    256000000
    """

    target_file_size: Size | None = Field(
        default=None,
        description="Size to aim for. Default: write.target-file-size-bytes, or 512MiB.",
    )
    min_input_files: Count = Field(
        default=5, ge=1, description="Small files that make a group worth rewriting."
    )
    delete_file_threshold: Count = Field(
        default=20, ge=1, description="Delete files that make a data file worth rewriting."
    )
    rewrite_all: bool = Field(default=False, description="Rewrite every file, whatever its size.")
    where: Text | None = Field(
        default=None, description="Take only partitions that may hold rows matching this filter."
    )
    branch: Text = Field(default="main", description="The branch to compact.")
    max_group_size: Size | None = Field(
        default=None,
        description="Cap on the bytes on disk that are merged in one go. Default: 100GiB for a "
        "table, 200MB for a directory.",
    )
    max_concurrent_groups: Annotated[Count, Field(ge=0)] | None = Field(
        default=None,
        description="Groups rewritten at once; 0 and 1 are sequential. Default: one per core.",
    )
    memory_budget: Size | None = Field(
        default=None,
        description="Peak memory of the whole rewrite. Default: 2GiB, less in a small container.",
    )
    partial_progress: bool = Field(
        default=False, description="Commit in several snapshots, and keep them if later work fails."
    )
    max_commits: Count = Field(
        default=10, ge=0, description="Most snapshots under partial_progress; 0 counts as 1."
    )
    strategy: Literal["binpack", "sort", "zorder"] = Field(
        default="binpack", description="How rows are arranged. binpack keeps their order."
    )
    sort_by: Columns = Field(
        default=(), description="Such as 'day(ts)' or 'id desc'. Default: the table's sort order."
    )
    max_overlap_depth: Count = Field(
        default=4, ge=1, description="Well-sized files that overlap deeper than this are sorted."
    )
    deduplicate_by: Columns = Field(
        default=(), description="Keep one row per key in each partition. This changes the rows."
    )
    latest_by: Text | None = Field(
        default=None, description="Of rows with one key, the highest in this column stays."
    )
    copy_pages: bool = Field(
        default=True, description="Keep compressed pages as they are, where that is provably right."
    )
    verify: Literal["counts", "content"] = Field(
        default="counts",
        description="The check before a commit. content reads every row back and compares it.",
    )
    quiet_period: Duration | None = Field(
        default=None, description="Leave partitions alone that were written this recently."
    )
    staging_location: Text | None = Field(
        default=None,
        description="Folder for staged rewrites' records. Default: _compaction/ under the table.",
    )
    name_pattern: Annotated[Text, AfterValidator(_check_pattern)] | None = Field(
        default=None,
        description="A regular expression for whole file names. Files that agree in its "
        "parenthesized parts form a group. Default: each folder is one group.",
    )
    max_columns: Count = Field(
        default=32_767, ge=1, description="Most columns that merging files may add up to."
    )
    assume_plain: bool = Field(
        default=False,
        description="Merge files that look like another format's, unless its log is there.",
    )

    def __init__(self, /, **options: Any) -> None:
        super().__init__(**options)
        if self.sort_by and self.strategy == "binpack":
            raise InvalidPolicyError("sort_by needs a strategy that orders rows: sort or zorder.")
        if bool(self.deduplicate_by) != bool(self.latest_by):
            raise InvalidPolicyError(
                "Give deduplicate_by and latest_by together. Compaction erases the order of "
                "commits, so a column has to say which row is the latest."
            )

    def refuse_options_of(self, kind: str) -> None:
        """Passing over them in silence could compact more than was asked for."""
        for name in ONLY_FOR[kind]:
            if (value := getattr(self, name)) != type(self).model_fields[name].default:
                raise InvalidPolicyError(
                    f"{name} cannot be {value!r}: it applies only to a {kind}. Leave it out."
                )


class Maintenance(_Options):
    """Which space to give back. Each step is off until it is asked for."""

    expire: bool = Field(
        default=False,
        description="Expire snapshots by the table's retention, and erase their files.",
    )
    expire_older_than: Duration | None = Field(
        default=None,
        description="Expire, with this in place of history.expire.max-snapshot-age-ms.",
    )
    keep_checkpoints: bool = Field(
        default=True, description="Keep history back to streaming writers' last checkpoints."
    )
    checkpoint_keys: Annotated[tuple[Text, ...], BeforeValidator(_parse_keys)] = Field(
        default=(),
        description="Summary keys in which other writers keep offsets. History is kept back to "
        "the last snapshot with each.",
    )
    remove_orphans: bool = Field(
        default=False, description="Delete files that nothing reaches and that are 3 days old."
    )
    orphans_older_than: Duration | None = Field(
        default=None, description="Remove orphans, with this in place of 3 days."
    )
    allow_recent_orphans: bool = Field(
        default=False, description="Allow an age under one day, which can break a running writer."
    )
    max_orphan_share: Annotated[float, BeforeValidator(_not_a_switch)] = Field(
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
        if not (self.expires or age is not None or self.rewrite_manifests):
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


def no_such(noun: str, name: object, known: Collection[str]) -> str:
    close = difflib.get_close_matches(str(name), known, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The {noun}s are {', '.join(known)}."
    return f"There is no {noun} {name!r}. {hint}"


def _explain(problem: Any, known: list[str]) -> str:
    option = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return no_such("option", option, known)
    remedy = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{option} cannot be {problem['input']!r}: {remedy}."
