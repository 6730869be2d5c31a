"""What rewriting some groups is worth: the files that go, for the bytes that must be written."""

from collections.abc import Iterable
from dataclasses import dataclass

from compaction_assets.model import FileGroup


@dataclass(frozen=True, slots=True, kw_only=True)
class Priority:
    files_to_rewrite: int = 0
    bytes_to_rewrite: int = 0
    files_removed: int = 0
    """Less the new ones, which are an estimate."""

    @classmethod
    def of(cls, groups: Iterable[FileGroup]) -> "Priority":
        files = size_bytes = outputs = 0
        for group in groups:
            files += len(group.locations)
            size_bytes += group.size_bytes
            outputs += _outputs(group.size_bytes, group.target_file_bytes)
        return cls(
            files_to_rewrite=files,
            bytes_to_rewrite=size_bytes,
            files_removed=max(0, files - outputs),
        )

    @classmethod
    def of_group(cls, files: int, size_bytes: int, target_file_bytes: int) -> "Priority":
        removed = max(0, files - _outputs(size_bytes, target_file_bytes))
        return cls(files_to_rewrite=files, bytes_to_rewrite=size_bytes, files_removed=removed)

    @property
    def score(self) -> float:
        """Files removed per GiB rewritten. Sorting or applying deletes counts as one at least."""
        if not self.files_to_rewrite:
            return 0.0
        return max(self.files_removed, 1) * 2**30 / max(self.bytes_to_rewrite, 1)


def _outputs(size_bytes: int, target_file_bytes: int) -> int:
    return max(1, round(size_bytes / target_file_bytes))
