"""Judge from a partition's own files whether they are more than the rows of one plain table.

A list of known formats always lags, so this goes by what such formats leave in names and footers.
It reads nothing itself. Our own outputs are never evidence.
"""

import re
from collections.abc import Iterable

from compaction_assets.directory.survey import Described

_BUCKET = "has a bucket number in its name, by which a table finds its rows"
_TRANSACTION = "has a transaction's number in its name, and that may never have been committed"
_DAY = r"(?:19|20)\d\d-?(?:0[1-9]|1[0-2])-?(?:0[1-9]|[12]\d|3[01])"
# Neither a date, with or without its time, nor the seconds, or finer, since 1970.
_NUMBER = rf"(?!(?:{_DAY}(?:\d\d){{0,3}}|1[4-9]\d{{8}}(?:\d{{3}}){{0,2}})[_.T-])\d+"
_UUID = r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}"
_NAMES = {
    re.compile(r"_\d{5,}\.c\d{3,}(\.|$)"): _BUCKET,  # Spark
    re.compile(r"^00\d{4}_\d([_.]|$)"): _BUCKET,  # Hive and Trino
    re.compile(rf"(^|[_-])bucket[_-]{_NUMBER}[_.-]"): _BUCKET,
    re.compile(r"(^|[_-])(tid|txid)[_-]\d+[_.-]"): _TRANSACTION,  # Databricks
    re.compile(rf"(^|[_-])txn[_-]{_NUMBER}[_.-]"): _TRANSACTION,
    re.compile(rf"{_UUID}.*_\d+-\d+-\d+_\d{{14,17}}\."): _TRANSACTION,  # Hudi
    re.compile(r"^ducklake-"): "is named like a file that a DuckLake catalog lists",
}
_SHARD = re.compile(r"(.+?)[_.-]\d+-of-(\d+)(?:[_.-]|$)", re.DOTALL)
_WINDOW = re.compile(rf"(?<!\d){_DAY}(?:T\d\d(?:[:_-]?\d\d){{0,2}}(?:\.\d+)?Z?)?(?!\d)")
_SPLIT = re.compile(
    r"(?:^|[_. -])(train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?|dev|eval(?:uation)?)"
    r"(?=[_. \d-]|$)",
    re.IGNORECASE,
)
# pandas and Dask add these to any table, so they tie no two files together.
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


class Evidence:
    """Gathers what a partition's files show, one at a time."""

    def __init__(self, partition: str) -> None:
        self._partition = partition
        self._in_one_file: str | None = None
        self._shard_sets: dict[str, str] = {}
        self._totals: dict[str, dict[str, str]] = {}
        """A set that was cut in two ways was written twice."""
        self._splits: dict[str, str] = {}
        """Files that name no split are under the empty one."""
        self._tables: list[tuple[set[str], str]] = []
        """The columns of files that are linked by common ones, with the name of one such file."""
        self._own_columns: set[str] = set()
        self._own_name = ""
        self._last_layout: object = None

    def add(self, file: Described) -> None:
        if file.stamp:
            self._own_columns |= _columns(file)
            self._own_name = file.name
            return
        self._in_one_file = self._in_one_file or _in_file(file)
        if shard := _SHARD.match(file.name):
            # Beam names the shards of one table by their window of time.
            self._shard_sets.setdefault(_WINDOW.sub("/", shard[1]), file.name)
            self._totals.setdefault(shard[1], {}).setdefault(shard[2], file.name)
        split = _SPLIT.search(file.name)
        self._splits.setdefault(split[1] if split else "", file.name)
        if file.layout is not self._last_layout:
            self._last_layout = file.layout
            self._tables = _linked(self._tables, _columns(file), file.name)

    def seen(self) -> str | None:
        return self._in_one_file or self._named_sets() or self._unrelated_columns()

    def _named_sets(self) -> str | None:
        for sets in (self._shard_sets, self._splits, *self._totals.values()):
            if len(sets) > 1:
                first, second, *_ = sets.values()
                return (
                    f"{first} and {second} are named as parts of different sets "
                    "(name_pattern can keep them apart)"
                )
        # Hugging Face takes a file that names no split for a part of `train`.
        told = {"", "train", *_SPLIT.findall(self._partition)}
        for split, name in self._splits.items():
            if split not in told and _SHARD.match(name):
                return f"{name} is a shard of the split {split!r}, which only its name tells"
        return None

    def _unrelated_columns(self) -> str | None:
        tables = _linked(self._tables, self._own_columns, self._own_name)
        if len(tables) < 2:
            return None
        return (
            f"{tables[0][1]} and {tables[1][1]} have no column in common "
            "(name_pattern can keep tables apart)"
        )


def _in_file(file: Described) -> str | None:
    if file.layout.has_field_ids:
        return f"{file.name} has Parquet field ids, as the files of Iceberg and other tables do"
    return next((f"{file.name} {says}" for n, says in _NAMES.items() if n.search(file.name)), None)


def _columns(file: Described) -> set[str]:
    return {c.name for c in file.layout.shape if not _UNNAMED_INDEX.fullmatch(c.name)}


def _linked(
    tables: Iterable[tuple[set[str], str]], columns: set[str], name: str
) -> list[tuple[set[str], str]]:
    """A schema may drift until its first and last files share nothing, so links are followed."""
    apart, joined = [], set(columns)
    for table in tables:
        if columns.isdisjoint(table[0]):
            apart.append(table)
        else:
            joined |= table[0]
    return [*apart, (joined, name)] if joined else apart
