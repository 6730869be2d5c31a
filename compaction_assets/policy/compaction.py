"""The options of a compaction."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from compaction_assets.errors import InvalidPolicyError
from compaction_assets.policy.times import is_relative
from compaction_assets.policy.values import (
    Age,
    Columns,
    Count,
    Duration,
    Options,
    Share,
    Size,
    Text,
    check_pattern,
)

ONLY_FOR = {
    "table": (
        "where",
        "branch",
        "delete_file_threshold",
        "delete_ratio_threshold",
        "purge_deletes_older_than",
        "min_file_size",
        "max_file_size",
        "repartition",
        "convert_formats",
        "max_overlap_depth",
        "staging_location",
    ),
    "directory": (
        "name_pattern",
        "max_columns",
        "assume_plain",
        "keep_originals",
        "originals_location",
    ),
}


class Policy(Options):
    """What to compact, and how. An unset option falls back on the table, then on Java's default.

    >>> Policy(target_file_size="256MB", where="day >= '2026-01-01'").target_file_size
    256000000
    """

    target_file_size: Size | None = Field(
        default=None,
        description="Size to aim for, such as 256MiB. Default: write.target-file-size-bytes, "
        "or 512MiB.",
    )
    min_file_size: Size | None = Field(
        default=None,
        description="A smaller file is merged. It must be below the target size. "
        "Default: 0.75 of that.",
    )
    max_file_size: Size | None = Field(
        default=None, description="A larger file is split. Default: 1.8 times the target size."
    )
    min_input_files: Count = Field(
        default=5, ge=1, description="Small files that make a file group worth rewriting."
    )
    delete_file_threshold: Count = Field(
        default=20,
        ge=1,
        description="Delete files on one data file that call for work. Left unset, they are merged "
        "and the data file stays. If you set it, the data file is rewritten.",
    )
    delete_ratio_threshold: Share = Field(
        default=0.3, description="A data file is rewritten once this share of its rows is deleted."
    )
    purge_deletes_older_than: Age | None = Field(
        default=None,
        description="Rewrite every file that still holds a row deleted longer ago than this, such "
        "as 30d, or before this date.",
    )
    rewrite_all: bool = Field(default=False, description="Rewrite every file, whatever its size.")
    repartition: bool = Field(
        default=False, description="Move the files of older partition specs into the current one."
    )
    convert_formats: bool = Field(
        default=False, description="Rewrite ORC and Avro data and delete files as Parquet."
    )
    where: Text | None = Field(
        default=None,
        description="Take only partitions that may hold rows matching this filter, such as "
        "\"day >= '2026-01-01'\".",
    )
    branch: Text = Field(default="main", description="The branch to work on.")
    max_group_size: Size | None = Field(
        default=None,
        description="Cap on the bytes on disk that are merged in one go. Default: 100GiB for a "
        "table, 200MB for a directory.",
    )
    max_concurrent_groups: Annotated[Count, Field(ge=0)] | None = Field(
        default=None,
        description="Most file groups to rewrite at once; 0 counts as 1. Default: one per core.",
    )
    memory_budget: Size | None = Field(
        default=None,
        description="Peak memory of the whole run. Default: 2GiB, less in a small container.",
    )
    partial_progress: bool = Field(
        default=False,
        description="Commit as the work goes on. A file group that fails or conflicts then costs "
        "only itself.",
    )
    max_commits: Count = Field(
        default=10, ge=0, description="Most snapshots under partial_progress; 0 counts as 1."
    )
    strategy: Literal["binpack", "sort", "zorder"] = Field(
        default="binpack", description="How rows are arranged. binpack keeps their order."
    )
    sort_by: Columns = Field(
        default=(),
        description="Columns to order rows by, such as 'day(ts), id desc' or 'zorder(a, b)'. "
        "Default: the table's sort order.",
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
        default=None,
        description="Leave partitions alone that were written this recently, such as 10m.",
    )
    max_wait: Duration | None = Field(
        default=None,
        description="Pass over quiet_period once a file has waited this long, such as 6h.",
    )
    min_interval: Duration | None = Field(
        default=None, description="Do nothing until this long after the last compaction."
    )
    max_files_per_run: Annotated[Count, Field(ge=2)] | None = Field(
        default=None, description="Most data files to rewrite in one run, the best groups first."
    )
    max_bytes_per_run: Size | None = Field(
        default=None, description="Most bytes to rewrite in one run, the best groups first."
    )
    enabled: bool = Field(default=True, description="Turned off, it pauses all work.")
    staging_location: Text | None = Field(
        default=None,
        description="Folder for staged rewrites' records. Default: _compaction/ under the table.",
    )
    name_pattern: Annotated[Text, AfterValidator(check_pattern)] | None = Field(
        default=None,
        description="A regular expression for whole file names. Files that agree in its "
        "parenthesized parts form a partition. Default: each folder is one.",
    )
    max_columns: Count = Field(
        default=32_767, ge=1, description="Most columns that merging files may add up to."
    )
    assume_plain: bool = Field(
        default=False,
        description="Merge files even if their names or footers suggest that Hive or the like "
        "manages them. A folder with a transaction log is still refused.",
    )
    keep_originals: Duration | None = Field(
        default=None,
        description="Hold on to the merged files for this long, such as 7d, so that "
        "undo-directory can bring them back.",
    )
    originals_location: Text | None = Field(
        default=None,
        description="Folder for the files that keep_originals holds. Default: .NAME.originals "
        "beside the directory.",
    )

    def __init__(self, /, **options: Any) -> None:
        if options.get("delete_file_threshold", 0) is None:
            del options["delete_file_threshold"]
        super().__init__(**options | _as_zorder(options))
        if self.repartition and self.deduplicate_by:
            raise InvalidPolicyError(
                "repartition cannot be given with deduplicate_by, which works within a partition. "
                "Repartition first, and deduplicate in a later run."
            )
        if self.sort_by and self.strategy == "binpack":
            raise InvalidPolicyError(
                "sort_by needs a strategy that orders rows: set strategy to sort or zorder. Or "
                "write the whole of it as zorder(a, b)."
            )
        if bool(self.deduplicate_by) != bool(self.latest_by):
            raise InvalidPolicyError(
                "Give deduplicate_by and latest_by together. Compaction erases the order of "
                "commits, so a column has to say which row is the latest."
            )

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.model_fields_set}

    @property
    def depends_on_time(self) -> bool:
        """Whether a plan of an unchanged table can come to differ, `quiet_period` aside."""
        return self.purge_deletes_older_than is not None or is_relative(self.where or "")

    def refuse_options_of(self, kind: str) -> None:
        """Passing over them in silence could compact more than was asked for."""
        for name in ONLY_FOR[kind]:
            if (value := getattr(self, name)) != type(self).model_fields[name].default:
                raise InvalidPolicyError(
                    f"{name} cannot be {value!r}: it applies only to a {kind}. Leave it out."
                )


def _as_zorder(options: dict[str, Any]) -> dict[str, Any]:
    """Spark names a z-order in the sort order, under the strategy `sort`."""
    terms = options.get("sort_by")
    text = ", ".join(map(str, terms)) if isinstance(terms, list | tuple) else str(terms)
    call = re.fullmatch(r"\s*zorder\s*\((.*)\)\s*", text, re.IGNORECASE)
    if not call or options.get("strategy", "sort") not in ("sort", "zorder"):
        return {}
    return {"strategy": "zorder", "sort_by": call[1]}
