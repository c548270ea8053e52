"""A Grid on a clock of its own, on which each node takes a stated time to reply."""

import heapq
import math
import time
from collections import Counter
from itertools import count

from flwr.app import Message, MetricRecord, RecordDict

from hedgerow.network import LocalGrid
from hedgerow.network.mailbox import Mailbox
from tests.grids import scripted


def stop_clock(monkeypatch):
    """From now on only sleeping moves `time.monotonic`, and it does so at once."""
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))


class TimedGrid(LocalGrid):
    """Its nodes run `app`, or else `train` as in `scripted`.

    One takes `seconds(node, round)`, or an item of that list.
    """

    def __init__(self, train, seconds, nodes=None, app=None):
        scoring = scripted(train)

        @scoring.evaluate()
        def _(message, context):
            self.scored.setdefault(int(message.content["config"]["server-round"]), []).append(context.node_id)
            metrics = MetricRecord({"score": context.node_id, "num-examples": 1})
            return Message(RecordDict({"metrics": metrics}), reply_to=message)

        super().__init__(app or scoring, nodes or len(seconds))
        self.seconds = seconds if callable(seconds) else lambda node, _: seconds[node]
        self.asked, self.scored = Counter(), {}

    def mailbox(self):
        return TimedMailbox(self)


class TimedMailbox(Mailbox):
    def __init__(self, grid):
        self._grid, self._due, self._order = grid, [], count()

    def send(self, messages, due):
        for reply in self._grid.stream(messages):
            node = reply.metadata.src_node_id
            assert all(other.metadata.src_node_id != node for *_, other in self._due), "a busy node was asked"
            self._grid.asked[node] += 1
            arrival = time.monotonic() + self._grid.seconds(node, int(reply.metadata.group_id))
            heapq.heappush(self._due, (arrival, next(self._order), reply))

    def receive(self, until):
        arrival = self._due[0][0] if self._due else math.inf
        time.sleep(max(min(arrival, until) - time.monotonic(), 0))
        return heapq.heappop(self._due)[-1] if arrival <= time.monotonic() else None
