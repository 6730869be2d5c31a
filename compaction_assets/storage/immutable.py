"""Remember small files of an object store that never change, to ask for each only once."""

import threading
from typing import Any
from weakref import WeakKeyDictionary

from pyiceberg.io import FileIO

from compaction_assets.storage.files import read_bytes
from compaction_assets.storage.tally import is_local

# For the whole process, so that it does not grow with the tables that are open.
_MOST_BYTES = 8 * 2**20


class _Memory(dict[str, bytes]):
    size_bytes = 0


_memories: WeakKeyDictionary[Any, _Memory] = WeakKeyDictionary()
_lock = threading.Lock()


def read_immutable(io: FileIO, location: str) -> bytes:
    """The second read takes what the first kept. Whoever reads a third time asks storage again."""
    if is_local(location):
        return read_bytes(io, location)
    with _lock:
        memory = _memories.setdefault(io, _Memory())
        if (data := memory.pop(location, None)) is not None:
            memory.size_bytes -= len(data)
            return data
    data = read_bytes(io, location)
    with _lock:
        held_bytes = sum(each.size_bytes for each in _memories.values())
        if location not in memory and held_bytes + len(data) <= _MOST_BYTES:
            memory[location] = data
            memory.size_bytes += len(data)
    return data
