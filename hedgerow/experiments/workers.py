"""Forks of this process that answer messages in the place of its nodes."""

import gc
import os
import pickle
import random
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from flwr.app import Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from hedgerow.common.children import Child
from hedgerow.network import flower
from hedgerow.network.local import delivered
from hedgerow.rules.kernels.threads import allowed, serial_blas

Turn = tuple[Message, RecordDict]
"""A request with its node's state before it, or a reply with the state after."""

LEAST_MEMORY = 64_000_000
"""About what any fork comes to copy of its parent."""
AHEAD = 4
"""Chunks for each worker that may be sent before the oldest is received, which bounds the memory."""


class Workers:
    """`count` forks that answer for any of the nodes in `contexts`, and keep nothing. One that fails ends.

    They take chunks of requests from one queue, so none waits for this process while there is work. A chunk
    and then its replies lie in a file in memory, since a pipe would block on large ones and copy them more
    often. The pipes carry only that file's descriptor, which is the same in every fork.
    """

    def __init__(self, app: ClientAppCallable, contexts: dict[int, Context], count: int) -> None:
        self._app, self._contexts = app, contexts
        self._sent: deque[int] = deque()
        self._done: set[int] = set()
        with ExitStack() as stack:

            def closed_later(descriptor: int) -> int:
                stack.callback(os.close, descriptor)
                return descriptor

            self._free = [closed_later(os.memfd_create("hedgerow-chunk")) for _ in range(AHEAD * count)]
            self._take, self._give, self._hear, self._tell = map(closed_later, (*os.pipe(), *os.pipe()))
            self._children = [stack.enter_context(Child(self._serve)) for _ in range(count)]
            self._opened = stack.pop_all()

    def __len__(self) -> int:
        return len(self._children)

    @property
    def has_room(self) -> bool:
        """Whether another chunk can be sent before the oldest is received."""
        return bool(self._free)

    @property
    def is_busy(self) -> bool:
        """Whether any chunk has been sent and not received."""
        return bool(self._sent)

    def send(self, requests: Sequence[Turn], *, check: bool) -> None:
        """Queue a chunk. With `check`, its worker fails unless the first reply can be repeated."""
        self._sent.append(file := self._free.pop())
        _write(file, (requests, check), self._give)

    def receive(self) -> list[Turn]:
        """The replies to the oldest chunk, or an `EOFError` or `OSError` if any worker has failed."""
        while self._sent[0] not in self._done:
            if self._hear not in wait([self._hear, *(child.sentinel for child in self._children)]):
                raise EOFError
            self._done.add(_next_file(self._hear))
        self._done.remove(file := self._sent.popleft())
        self._free.append(file)
        return _read(file)

    def keep(self, count: int) -> None:
        """End all but `count` of them, while none is busy."""
        while len(self._children) > count:
            (child := self._children.pop()).stop()
            child.wait()
        del self._free[AHEAD * count :]

    def close(self) -> None:
        self._opened.close()

    def _serve(self) -> None:
        gc.freeze()  # so that collecting garbage does not copy the shared pages
        with suppress(Exception), serial_blas():  # The parent runs those nodes again, and reports any error.
            while True:
                requests, check = _read(file := _next_file(self._take))
                generators = _global_generators() if check else None
                replies = [self._answer(*request) for request in requests]
                if check and (
                    _global_generators() != generators
                    or _sent(self._answer(*requests[0])) != _sent(replies[0])
                ):
                    return
                _write(file, replies, self._tell)
                del requests, replies

    def _answer(self, message: Message, state: RecordDict) -> Turn:
        context = self._contexts[message.metadata.dst_node_id]
        replace_state(context, state)
        return self._app(delivered(message), context), flower.copied(context.state)


def _write(file: int, value: Any, pipe: int) -> None:
    """Put `value` in `file`, and name that file on `pipe`."""
    os.lseek(file, 0, os.SEEK_SET)
    with open(file, "wb", closefd=False) as opened:
        pickle.dump(value, opened, pickle.HIGHEST_PROTOCOL)
    os.write(pipe, file.to_bytes(4))


def _next_file(pipe: int) -> int:
    """A pipe hands so few bytes whole to one of its readers, so they need no lock."""
    return int.from_bytes(os.read(pipe, 4))


def _read(file: int) -> Any:
    os.lseek(file, 0, os.SEEK_SET)
    with open(file, "rb", closefd=False) as opened:
        return pickle.load(opened)


def replace_state(context: Context, state: RecordDict) -> None:
    """In place, since a client may hold its node's state."""
    context.state.clear()
    flower.filled(context.state, state)


def resident_bytes() -> int:
    """The memory that this process holds now."""
    return psutil.Process().memory_info().rss


def affordable_workers(idle_bytes: int) -> int:
    """One for each core allowed, as far as half the free memory and half the limit on open files go.

    Each is taken to need as much as this process has at any time held beyond `idle_bytes`, and three files
    beside those of its chunks.
    """
    if allowed() == 1:
        return 1
    import resource

    from joblib import cpu_count  # which knows a container's limit

    need = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - idle_bytes + LEAST_MEMORY
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(allowed(), cpu_count(), _free_bytes() // (2 * need), files // (2 * (AHEAD + 3)))


def _free_bytes() -> int:
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # It is in no container, or one with no limit.
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - resident_bytes())
    return free


def _global_generators() -> bytes:
    """The state of the generators that no client seeds. What a fork draws from them depends on timing."""
    return pickle.dumps((random.getstate(), np.random.get_state()))


def _sent(turn: Turn) -> tuple[list[bytes], str]:
    """A reply's arrays and metrics, in a form in which NaN equals itself."""
    content = turn[0].content
    arrays = [array.data for record in content.array_records.values() for array in record.values()]
    return arrays, repr(content.metric_records)
