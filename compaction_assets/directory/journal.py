"""The journal of a swap: one versioned file in the folder, always replaced whole."""

from typing import Literal

import msgspec

from compaction_assets.directory.stores.store import BusyError, Identity, Store, inside
from compaction_assets.errors import CompactionError
from compaction_assets.storage import envelope

JOURNAL = ".compaction.journal"
FORMAT_VERSION = 2
"""Only an undo needs it. Other swaps keep version 1, which any release can finish."""


class StuckSwapError(CompactionError):
    """A swap that was cut short can be neither finished nor undone until someone sees to it."""


class Output(msgspec.Struct):
    temporary: str
    size_bytes: int
    name: str = ""
    digest: str | msgspec.UnsetType = msgspec.UNSET
    """Of its end, if it has no stamp to be known by."""


class SwappedGroup(msgspec.Struct):
    id: str
    """Stamped in each output's footer."""
    inputs: dict[str, Identity]
    outputs: list[Output]
    """Promoted in this order. Only the last may take the name of an input."""


class Swap(msgspec.Struct):
    state: Literal["prepared", "committed", "promoted", "undone"]
    partition: str = msgspec.field(name="group")
    groups: list[SwappedGroup] = msgspec.field(name="batches")

    @property
    def is_undo(self) -> bool:
        return any(output.digest for group in self.groups for output in group.outputs)


class Journal:
    """Use it under the folder's lock."""

    def __init__(self, store: Store, folder: str) -> None:
        self.location = inside(folder, JOURNAL)
        self._store, self._folder = store, folder
        self._seen: Identity | None = None

    def read(self) -> Swap | None:
        if not (found := self._store.read_note(self.location)):
            return None
        data, self._seen = found
        try:
            swap = envelope.unwrap(data, Swap, FORMAT_VERSION)
            if any("/" in name for name in names_in(swap)):
                raise ValueError("it names a file in another folder")
            return swap
        except envelope.NewerFormatError as error:
            raise StuckSwapError(
                f"{self.location} has {error}. Its folder was left alone; upgrade to finish the "
                "swap."
            ) from None
        except ValueError as error:
            raise StuckSwapError(
                f"{self.location} is corrupt ({error}), so its folder was left alone. A swap may "
                "be half done there: check for doubled rows, then delete that file."
            ) from error

    def write(self, swap: Swap) -> None:
        data = envelope.wrap(swap, FORMAT_VERSION if swap.is_undo else 1)
        written = self._store.write_note(self.location, data, self._seen)
        if not written:
            raise BusyError(self._folder)
        self._seen = written

    def remove(self) -> None:
        self._store.delete(self.location, self._seen)
        self._seen = None


def names_in(swap: Swap) -> set[str]:
    outputs = [output for group in swap.groups for output in group.outputs]
    inputs = {name for group in swap.groups for name in group.inputs}
    return inputs | {name for output in outputs for name in (output.name, output.temporary)}
