"""The event loop on which all of a process's Grids and Uplinks talk to gRPC."""

import asyncio
import sys
from functools import cache
from threading import Lock, Thread

from hedgerow.common.allocator import reuse_freed_memory

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

_starting = Lock()


def event_loop() -> asyncio.AbstractEventLoop:
    """One for the whole process, since gRPC has one queue of events, which several loops would fight over."""
    with _starting:
        return _started()


@cache
def _started() -> asyncio.AbstractEventLoop:
    reuse_freed_memory()
    loop = new_event_loop()
    Thread(target=loop.run_forever, name="grpc", daemon=True).start()
    return loop
