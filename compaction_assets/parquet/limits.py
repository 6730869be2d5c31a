"""How much memory, and how many threads, each part of one group's rewrite may use."""

from dataclasses import dataclass
from typing import Any

from compaction_assets.errors import InvalidPolicyError

MIB = 2**20
THREAD_WORK_BYTES = 384 * MIB


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    threads: int = 1
    batch_bytes: int = 8 * MIB
    """Decoded rows read at a time."""
    segment_bytes: int = 160 * MIB
    """An input's row group that is taken in one piece."""
    row_group_bytes: int = 256 * MIB
    """The output's open row group, with the columns that wait decoded for a dictionary."""
    read_ahead_bytes: int = 32 * MIB
    work_bytes: int = 1024 * MIB
    """All of the above, and what pyarrow needs to work on them."""
    shared_bytes: int = 0
    """The part of the budget that is no group's."""
    overhead_bytes: int = 0
    """What each group takes besides its work."""
    most_groups: int = 1
    """How many would run at once, were the budget no limit."""
    process_bytes: int = 2048 * MIB
    """For all groups that share this one's process."""
    callers_bytes: int = 0
    """What the calling program holds, which comes on top."""
    transcoding_threads: int = 0
    """The process's groups share them. With none, pyarrow does the compiled loops' work."""
    transcoding_bytes: int = 160 * MIB
    """What those threads have between them, to decode the inputs' chunks in."""
    may_compile: bool = False

    @classmethod
    def within(cls, work_bytes: int, *, cores: int, **others: Any) -> "Limits":
        """Shares `work_bytes` out. `others` are the fields that do not follow from it."""
        threads = max(1, min(cores, work_bytes // THREAD_WORK_BYTES))
        # Threads keep a segment each under way, and a second row group that is being written.
        segments, row_groups = (1, 1) if threads == 1 else ((threads + 2) / 2, 2)
        return cls(
            threads=threads,
            batch_bytes=min(work_bytes // 48, 8 * MIB),
            segment_bytes=int(0.15 * work_bytes / segments),
            row_group_bytes=int(0.42 * work_bytes / row_groups),
            read_ahead_bytes=min(work_bytes // 12, 32 * MIB),
            work_bytes=work_bytes,
            **others,
        )

    @property
    def whole_file_bytes(self) -> int:
        """A file up to this size is fetched with one read."""
        return self.read_ahead_bytes // 2

    @property
    def footer_bytes(self) -> int:
        """What the open output may remember of the row groups that it has written."""
        return self.work_bytes // 5

    def demand(self, decoding_bytes: float, location: str) -> None:
        """Refuse an input if what cannot be split, such as a page or a value, breaks the budget."""
        # The rest is for the output's open row group.
        needed = int(decoding_bytes / 0.55)
        if needed > self.work_bytes:
            # A larger budget may be shared among more groups than this one is.
            least, alone = (
                -(-(self.shared_bytes + groups * (self.overhead_bytes + needed)) // MIB)
                for groups in (self.most_groups, 1)
            )
            other_way = f", or to {alone}MiB with max_concurrent_groups=1" if alone < least else ""
            raise InvalidPolicyError(
                f"The pages, values or footer of {location} are too large for memory_budget. "
                f"The inputs are untouched. Set it to at least {least}MiB{other_way}."
            )
