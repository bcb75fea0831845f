"""Keeping matrix products on one thread, with `with one_blas_thread:`.

Sums then round alike on any number of cores. Many small products are also several times as fast
on a busy machine, where threads spend their time waiting for each other.
"""

import threading
from contextlib import ExitStack

from threadpoolctl import threadpool_limits


class _OneBlasThread:
    """The limit holds for the whole process, so only the last thread to leave it lifts it."""

    def __init__(self) -> None:
        self._lock, self._limit, self._users = threading.Lock(), ExitStack(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit.enter_context(threadpool_limits(1))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


one_blas_thread = _OneBlasThread()
