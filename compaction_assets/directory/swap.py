"""Swap a partition's outputs in, so that a crash at any step loses and doubles no row.

    journal ──▶ check again ──▶ committed  ──▶ promote ──▶ delete inputs ──▶ remove journal
    └─────── undone ────────┘   └──────────────── only ever finished ────────────────────┘

All outputs are in place before the first input is deleted. So a reader that lists the folder
meanwhile can see a row twice, but never misses one.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain

from compaction_assets import storage
from compaction_assets.directory import naming
from compaction_assets.directory.footers import stamp_at, tail_digest
from compaction_assets.directory.journal import (
    Journal,
    Output,
    StuckSwapError,
    Swap,
    SwappedGroup,
    names_in,
)
from compaction_assets.directory.ownership import refuse_owned
from compaction_assets.directory.stores.store import Identity, Store, inside
from compaction_assets.errors import CompactionError


@contextmanager
def locked(store: Store, folder: str, warnings: list[str]) -> Iterator["LockedFolder"]:
    """The folder, once any swap that was cut short in it has been finished or undone."""
    with store.lock(folder) as check_lock:
        held = LockedFolder(store, folder, check_lock, warnings)
        held.recover()
        yield held


class LockedFolder:
    def __init__(
        self, store: Store, folder: str, check_lock: Callable[[], None], warnings: list[str]
    ) -> None:
        self._store, self._folder = store, folder
        self._check_lock, self._warnings = check_lock, warnings
        self._journal = Journal(store, folder)

    def recover(self) -> None:
        swap = self._journal.read()
        if swap and swap.state in ("committed", "promoted"):
            # The folder may have been made a table since, which lists the inputs.
            refuse_owned(self._store, [self._folder])
            if storage.is_local(self._folder):
                self._follow_new_inodes(swap)
            groups = [*swap.groups] if swap.state == "committed" else []
            self._finish(swap, [self._still_to_promote(swap, group) for group in groups])
        elif swap:
            self._undo(swap)

    def swap(
        self,
        partition: str,
        groups: list[SwappedGroup],
        *,
        are_all_files: bool,
        deadline: float,
        keep: Callable[[], None] = lambda: None,
    ) -> str | None:
        """Returns why nothing was swapped, or None if all was. `keep` sees the outputs named."""
        self._store.try_deleting(self._folder)
        if objection := self._objection(groups):
            return objection
        present = self._store.look_into(self._folder)
        naming.name_outputs(partition, groups, present, are_all_files=are_all_files)
        return self._carry_out(Swap("prepared", partition, groups), keep, deadline)

    def restore(
        self, partition: str, group: SwappedGroup, sources: Mapping[str, str]
    ) -> str | None:
        """Swap in files from elsewhere. `sources` has their locations by temporary name."""

        def fetch(temporary: str) -> None:
            self._store.copy(sources[temporary], self._at(temporary))

        def fetch_all() -> None:
            list(storage.concurrently(fetch, sources, self._store.requests_at_once))
            self._store.flush(self._folder)

        self._store.try_deleting(self._folder)
        return self._carry_out(Swap("prepared", partition, [group]), fetch_all, math.inf)

    def _carry_out(self, swap: Swap, prepare: Callable[[], None], deadline: float) -> str | None:
        groups = swap.groups
        self._journal.write(swap)
        try:
            prepare()
        except CompactionError as error:
            objection = str(error).rstrip(".")
        else:
            is_late = time.time() > deadline
            objection = (
                "the staged rewrite is too old" if is_late else self._objection(groups) or ""
            )
        if objection:
            self._undo(swap)
            return objection
        swap.state = "committed"
        try:
            self._journal.write(swap)
            self._finish(swap, [group.outputs for group in groups])
        except CompactionError as error:
            error.args = (
                f"{error} The swap in {self._folder} is unfinished: no row is lost, but some may "
                "show twice until the next run ends it.",
            )
            raise
        return None

    def delete(self, names: Sequence[str]) -> None:
        self._delete_all(dict.fromkeys(names))

    def _objection(self, groups: Sequence[SwappedGroup]) -> str | None:
        folder = self._store.look_into(self._folder)
        for group in groups:
            for name, identity in group.inputs.items():
                if folder.file(name) != identity:
                    return f"{name} was changed or removed since the plan"
            for output in group.outputs:
                found = folder.file(output.temporary)
                if not found or found.size_bytes != output.size_bytes:
                    return f"its output {output.temporary} is gone or has changed"
        # An input that outlived the swap would show its rows twice for ever.
        return self._store.why_undeletable(self._folder, (n for b in groups for n in b.inputs))

    def _undo(self, swap: Swap) -> None:
        # A holder whose lease lapsed can no longer set the state to committed after this write.
        swap.state = "undone"
        self._journal.write(swap)
        self.delete([output.temporary for group in swap.groups for output in group.outputs])
        self._journal.remove()

    def _follow_new_inodes(self, swap: Swap) -> None:
        """A folder that was restored or mounted again keeps its files' sizes and times."""
        files = self._store.list_folder(self._folder).files
        for group in swap.groups:
            for name, planned in group.inputs.items():
                found = files.get(name, planned)
                if (found.size_bytes, found.modified_at) == (
                    planned.size_bytes,
                    planned.modified_at,
                ):
                    group.inputs[name] = found

    def _still_to_promote(self, swap: Swap, group: SwappedGroup) -> list[Output]:
        waiting = [
            output for output in group.outputs if not self._holds(output.name, group, output)
        ]
        # A temporary file can be cut off, or overwritten through the name that it was linked to.
        lost = [output for output in waiting if not self._holds(output.temporary, group, output)]
        if not lost:
            return waiting
        if any(
            self._store.identity(self._at(name)) != found for name, found in group.inputs.items()
        ):
            raise StuckSwapError(
                f"The swap in {self._folder} cannot be finished: someone has moved or deleted its "
                f"output {lost[0].name}. Put that file back. Or check the folder's rows against "
                f"{self._journal.location}, and delete that."
            )
        # Someone cleaned up after the crash, and the inputs still hold all of this group's rows.
        self.delete([output.name for output in group.outputs if output not in waiting])
        self._store.flush(self._folder)
        swap.groups.remove(group)
        self._journal.write(swap)
        self.delete([output.temporary for output in group.outputs])
        return []

    def _finish(self, swap: Swap, waiting: Sequence[Sequence[Output]]) -> None:
        temporaries = {output.temporary for output in chain.from_iterable(waiting)}
        for group in swap.groups:
            for output in group.outputs:
                if output.temporary in temporaries:
                    self._promote(swap, group, output)
        self._store.flush(self._folder)
        if swap.is_undo and swap.state == "committed":
            # From here on they are the user's files again, to change or to delete.
            swap.state = "promoted"
            self._journal.write(swap)

        outputs = [output for group in swap.groups for output in group.outputs]
        names = {output.name for output in outputs}
        inputs = {n: i for group in swap.groups for n, i in group.inputs.items() if n not in names}
        for name in self._delete_all(inputs):
            self._warnings.append(
                f"{self._at(name)} changed during a swap, so it was kept. The rows that it had "
                f"before are also in {', '.join(sorted(names))}: check for doubled rows."
            )
        self.delete([output.temporary for output in outputs])
        self._store.flush(self._folder)
        self._journal.remove()

    def _promote(self, swap: Swap, group: SwappedGroup, output: Output) -> None:
        source = self._at(output.temporary)
        while True:
            self._check_lock()
            replaced = group.inputs.get(output.name)
            if self._store.promote(source, self._at(output.name), replaced):
                return
            # A request that was sent again fails on its own first success.
            if self._holds(output.name, group, output):
                return
            if not self._store.identity(source):
                raise CompactionError(f"{source} was deleted by someone else.")
            if self._store.identity(self._at(output.name)) == replaced:
                raise CompactionError(f"The store refused to copy {source} to {output.name}.")
            taken = self._store.list_folder(self._folder).names | names_in(swap)
            output.name = next(naming.free_parts(swap.partition, taken))
            self._journal.write(swap)

    def _holds(self, name: str, group: SwappedGroup, output: Output) -> bool:
        found = self._store.identity(self._at(name))
        if found and found.size_bytes == output.size_bytes:
            with suppress(storage.MissingFileError):
                if output.digest:
                    return tail_digest(self._store, self._at(name)) == output.digest
                stamp = stamp_at(self._store, self._at(name))
                return bool(stamp and stamp.group_id == group.id)
        return False

    def _delete_all(self, expected: dict[str, Identity] | dict[str, None]) -> list[str]:
        """Returns the names that hold another file by now."""

        def delete(name: str) -> bool:
            self._check_lock()
            return self._store.delete(self._at(name), expected[name])

        # Even on a disk, deleting mostly waits, so many files are worth a few threads.
        at_once = max(self._store.requests_at_once, min(len(expected) // 4, 8))
        done = list(storage.concurrently(delete, expected, at_once))
        return [name for name, is_gone in zip(expected, done, strict=True) if not is_gone]

    def _at(self, name: str) -> str:
        return inside(self._folder, name)
