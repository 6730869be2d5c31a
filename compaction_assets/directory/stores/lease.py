"""A lock on an object store: a note made by a conditional put, which lapses unless it is renewed.

A holder that was paused can act once more after its lease has lapsed. That is harmless, because
every step of a swap is conditional too, the journal's writes among them.
"""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

import msgspec

from compaction_assets.directory.stores.store import (
    LOCK,
    LOCK_WAIT_SECONDS,
    BusyError,
    Identity,
    Store,
    inside,
)
from compaction_assets.errors import CompactionError

LEASE_SECONDS = 30.0


class LeasingStore(Store, Protocol):
    def idle_note(self, location: str, seconds: float) -> Identity | None: ...

    def no_conditions(self) -> CompactionError: ...


class _Lease:
    def __init__(self, store: LeasingStore, folder: str) -> None:
        self._store, self._folder, self._location = store, folder, inside(folder, LOCK)
        self._held: Identity | None = None
        self._good_until = 0.0
        self.released = threading.Event()

    def acquire(self) -> None:
        give_up_at = time.monotonic() + LOCK_WAIT_SECONDS
        while not self._put(None):
            lapsed = self._store.idle_note(self._location, LEASE_SECONDS)
            if lapsed and self._put(lapsed):
                break
            if time.monotonic() > give_up_at:
                raise BusyError(self._folder)
            time.sleep(LEASE_SECONDS / 60)
        # Some stores accept the headers and ignore them.
        try:
            if self._put(None) or self._put(Identity(0, "0" * 32)):
                raise self._store.no_conditions()
        except CompactionError:
            self.release()
            raise

    def keep(self) -> None:
        while not self.released.wait(LEASE_SECONDS / 6):
            with suppress(CompactionError):
                if not self._put(self._held):
                    self._good_until = 0.0
                    return

    def check(self) -> None:
        if time.time() > self._good_until:
            raise BusyError(self._folder)

    def release(self) -> None:
        with suppress(CompactionError):
            self._store.delete(self._location, self._held)

    def _put(self, replacing: Identity | None) -> bool:
        # The wall clock, since the monotonic one stops while a machine sleeps.
        sent_at = time.time()
        note = msgspec.json.encode({"format_version": 1, "nonce": uuid.uuid4().hex})
        if written := self._store.write_note(self._location, note, replacing):
            self._held, self._good_until = written, sent_at + 0.75 * LEASE_SECONDS
        return bool(written)


@contextmanager
def leased(store: LeasingStore, folder: str) -> Iterator[Callable[[], None]]:
    lease = _Lease(store, folder)
    lease.acquire()
    keeper = threading.Thread(target=lease.keep, name="compaction-lease", daemon=True)
    keeper.start()
    try:
        yield lease.check
    finally:
        lease.released.set()
        keeper.join()
        lease.release()
