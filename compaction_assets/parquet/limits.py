"""How much memory, and how many threads, each part of one group's rewrite may use."""

from dataclasses import dataclass

from compaction_assets.errors import InvalidPolicyError

MIB = 2**20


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
    other_bytes: int = 0
    """The part of the budget that is no group's work."""
    groups_at_once: int = 1

    @classmethod
    def within(
        cls, work_bytes: int, *, cores: int, other_bytes: int, groups_at_once: int
    ) -> "Limits":
        threads = max(1, min(cores, work_bytes // (384 * MIB)))
        # Threads keep a segment each under way, and a second row group that is being written.
        segments, row_groups = (1, 1) if threads == 1 else ((threads + 2) / 2, 2)
        return cls(
            threads=threads,
            batch_bytes=min(work_bytes // 48, 8 * MIB),
            segment_bytes=int(0.15 * work_bytes / segments),
            row_group_bytes=int(0.42 * work_bytes / row_groups),
            read_ahead_bytes=min(work_bytes // 12, 32 * MIB),
            work_bytes=work_bytes,
            other_bytes=other_bytes,
            groups_at_once=groups_at_once,
        )

    @property
    def whole_file_bytes(self) -> int:
        """A file up to this size is fetched with one request."""
        return self.read_ahead_bytes // 2

    def demand(self, decoding_bytes: float, location: str) -> None:
        """Refuse an input whose pages or values, which cannot be split, would break the budget."""
        # The rest is for the output's open row group.
        needed = int(decoding_bytes / 0.55)
        if needed > self.work_bytes:
            least, alone = (
                -(-(self.other_bytes + groups * needed) // MIB)
                for groups in (self.groups_at_once, 1)
            )
            other_way = f", or to {alone}MiB with max_concurrent_groups=1" if alone < least else ""
            raise InvalidPolicyError(
                f"The pages or values of {location} are too large for memory_budget. The table is "
                f"unchanged. Set it to at least {least}MiB{other_way}."
            )
