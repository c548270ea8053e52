"""Threads for the kernels: results never depend on their number, and a fork leaves nothing stuck."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


def in_parallel(work: Callable[[int], T], parts: int) -> list[T]:
    """`work(0)`, …, `work(parts - 1)`, on as many threads as this process may use."""
    helpers = min(allowed(), parts) - 1 if parts > 1 else 0
    if not helpers:
        return [work(part) for part in range(parts)]
    results: list[Any] = [None] * parts
    waiting = iter(range(parts))

    def drain() -> None:
        for part in waiting:
            results[part] = work(part)

    futures = []
    with suppress(RuntimeError):  # Pools take no work once the main thread has ended.
        futures += [_pool().submit(drain) for _ in range(helpers)]
    drain()
    for future in futures:
        if not future.cancel():
            future.result()
    return results


def allowed() -> int:
    """As many threads as numpy's BLAS has, which OMP_NUM_THREADS and threadpoolctl both set."""
    limits = _limits or [library.num_threads for library in _blas()]
    return max(1, min(limits or [os.cpu_count() or 1]))


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, since its rounding depends on how many it has."""
    global _holders
    with _lock:
        if not _holders:
            _limits[:] = [library.num_threads for library in _blas()]
            for library in _blas():
                library.set_num_threads(1)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _release_blas()


def _release_blas() -> None:
    if _limits:
        for library, limit in zip(_blas(), _limits, strict=True):
            library.set_num_threads(limit)
        _limits.clear()


@cache
def _blas() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="hedgerow-kernel")


def _after_fork() -> None:
    global _lock, _holders
    _lock, _holders = threading.Lock(), 0
    _release_blas()
    _pool.cache_clear()


_lock = threading.Lock()
_holders = 0
_limits: list[int] = []  # what BLAS goes back to when the last holder leaves
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
