"""How much memory, and how many threads, each part of one group's rewrite may use."""

from dataclasses import dataclass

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

    @property
    def whole_file_bytes(self) -> int:
        """A file up to this size is fetched with one request."""
        return self.read_ahead_bytes // 2
