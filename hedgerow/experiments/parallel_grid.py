"""The in-process Grid on every core."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import ceil

from flwr.app import Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from hedgerow.experiments.workers import Workers, affordable_workers, replace_state, resident_bytes
from hedgerow.network.arrays import array_records
from hedgerow.network.local import LocalGrid
from hedgerow.rules.kernels.threads import serial_blas

log = logging.getLogger(__name__)

WORTH_FORKING = 0.5
"""The seconds of work, done and in hand, at which the workers start."""
WARM_UP = 1.0
"""The seconds of a first call that may go on loading libraries."""
PASSING, PASSING_A_BYTE = 5e-4, 1e-9
"""The seconds that a node must take, and more for each byte of its request, to be worth passing on."""
CHUNK_SECONDS, CHUNK_BYTES = 0.1, 8_000_000
"""Quick nodes go to a worker together, up to this much work and this many bytes of requests."""


class ParallelGrid(LocalGrid):
    """A `LocalGrid` whose nodes move to forks of this process once that would save time. It needs Linux.

    A reply must depend only on its request and its node's `Context.state`, as it must for a run to resume.
    Replies come in the order of the requests, so neither cores nor timing change a result. Each fork has its
    own module and its own generator in torch. If one fails, or finds that a reply cannot be repeated, the
    nodes take turns here from then on. One thread at a time may use it.
    """

    def __init__(
        self, client_app: ClientAppCallable, contexts: dict[int, Context], *, may_fork: bool = True
    ) -> None:
        super().__init__(client_app, len(contexts))
        self.contexts = contexts
        self._idle_bytes = resident_bytes()
        self._workers: Workers | None = None
        self._is_serial, self._may_fork = not may_fork, may_fork
        self._spent = 0.0
        self._paces: dict[str, float] = {}
        """The seconds that a node takes, by the type of message."""
        self._checked: set[str] = set()

    def stream(self, messages: Iterable[Message], timeout: float | None = None) -> Iterator[Message]:
        if self._is_serial:
            yield from super().stream(messages)
            return
        waiting = deque(messages)
        nodes = {message.metadata.dst_node_id for message in waiting}
        is_plain = len(nodes) == len(waiting) and nodes <= self.contexts.keys()
        while waiting:
            if is_plain and (size := self._chunk_size(waiting)) and self._workers:
                yield from self._share_out(self._workers, waiting, size)
            else:
                yield self._take_turn(waiting.popleft())

    def fork(self) -> None:
        """Have no more workers than this machine affords. It is called for you once they are worth having."""
        count = min(affordable_workers(self._idle_bytes), len(self.contexts))
        if count < 2:
            self._end_workers()
        elif self._workers:
            self._workers.keep(count)
        else:
            with suppress(OSError):  # The system allows no more processes or files.
                self._workers = Workers(self._app, self.contexts, count)

    def close(self) -> None:
        """End the workers. The nodes then take turns."""
        self._may_fork = False
        self._end_workers()

    def _end_workers(self) -> None:
        if workers := self._workers:
            self._workers = None
            workers.close()

    def _take_turn(self, message: Message) -> Message:
        kind, started = message.metadata.message_type, time.thread_time()
        with serial_blas():  # as in a worker
            (reply,) = super().stream([message])
        seconds = time.thread_time() - started
        if kind in self._paces:
            self._spent += seconds
            self._paces[kind] = 0.8 * (self._paces[kind] or seconds) + 0.2 * seconds
        else:
            self._paces[kind] = max(seconds - WARM_UP, 0.0)
        return reply

    def _chunk_size(self, waiting: deque[Message]) -> int:
        """How many of the `waiting` to give a worker at a time, or 0. It forks them when that is due."""
        first, count = waiting[0], len(waiting)
        pace = self._paces.get(first.metadata.message_type, 0.0)
        if count < 2 or self._spent + count * pace < WORTH_FORKING:
            return 0
        size = _bytes(first.content) + 2 * _bytes(self.contexts[first.metadata.dst_node_id].state)
        if pace < PASSING + PASSING_A_BYTE * size:
            return 0
        if self._may_fork:
            self._may_fork = False
            self.fork()
        return max(1, min(int(CHUNK_SECONDS / pace), CHUNK_BYTES // (size + 1)))

    def _share_out(self, workers: Workers, waiting: deque[Message], size: int) -> Iterator[Message]:
        """Take each of the `waiting` off as its reply is yielded. If a worker fails, the rest are left."""
        unsent = deque(waiting)
        try:
            while waiting:
                while unsent and workers.has_room:
                    # Chunks shrink towards the end, so that the workers finish together.
                    count = min(size, ceil(len(unsent) / (2 * len(workers))))
                    self._send(workers, [unsent.popleft() for _ in range(count)])
                for reply, state in workers.receive():
                    replace_state(self.contexts[waiting.popleft().metadata.dst_node_id], state)
                    yield reply
        except (EOFError, OSError):
            log.info("the nodes take turns from here on: one failed in a worker, or keeps state of its own")
            self.close()
        finally:
            if workers.is_busy:  # The caller has stopped listening.
                self.close()

    def _send(self, workers: Workers, messages: list[Message]) -> None:
        kind = messages[0].metadata.message_type
        requests = [(message, self.contexts[message.metadata.dst_node_id].state) for message in messages]
        workers.send(requests, check=kind not in self._checked)
        self._checked.add(kind)


def _bytes(content: RecordDict) -> int:
    return sum(len(array.data) for record in array_records(content).values() for array in record.values())
