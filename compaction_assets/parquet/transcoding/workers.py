"""The threads that a process's groups share, so that the last group has all the cores."""

import threading
from concurrent.futures import ThreadPoolExecutor


class _SharedPool:
    """It lives only while it is used, so it leaves no thread behind, and survives a fork."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def join(self, threads: int) -> ThreadPoolExecutor:
        """The first user decides on the number of threads."""
        with self._lock:
            if not self._users:
                self._pool = ThreadPoolExecutor(threads, "compaction-transcode")
            self._users += 1
            return self._pool

    def leave(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._pool.shutdown()


WORKERS = _SharedPool()
