"""LAPACK's triangular routines, which numpy lacks."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


@contextmanager
def serial_lapack() -> Iterator[Any]:
    """scipy's LAPACK on one thread. Its threads are not numpy's, and would change the rounding."""
    lapack, threads = _loaded()
    with threads.limit(limits=1, user_api="blas"):
        yield lapack


@cache
def _loaded() -> tuple[Any, Any]:
    from scipy.linalg import lapack
    from threadpoolctl import ThreadpoolController

    return lapack, ThreadpoolController()
