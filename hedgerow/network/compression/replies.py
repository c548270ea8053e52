"""A node's reply, written against the arrays that it was sent.

With rounding, the node holds a rounded model and the server the exact one. The server applies the node's
patch to the exact one, so its strategy sees the node's update and none of the model's own rounding.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from flwr.app import ArrayRecord, RecordDict

from hedgerow.layout import Array, Vector
from hedgerow.network import flower
from hedgerow.network.arrays import array_records, pack, unpack
from hedgerow.network.compression import patches, quantiser
from hedgerow.network.compression.patches import Arrays, Change, Op, is_alike, is_same
from hedgerow.network.compression.rounding import difference, is_roundable
from hedgerow.network.wire import WireError

Sent = Mapping[str, Arrays]
"""A request's arrays, by the key of their record."""


@dataclass(frozen=True)
class ReplyRounder:
    """Rounds the updates of `node` to `bits` without bias, so that the errors cancel over nodes and rounds.

    No error is carried into the next update, since that would double the noise in each one that a rule sees.
    """

    bits: int
    node: int

    def code(self, update: Vector) -> bytes | None:
        return quantiser.encode(update, self.bits, self.node, unbiased=True)

    def rounded(self, reply: Sequence[Array], sent: Sequence[Array]) -> list[Array]:
        """The arrays of `reply` as the server would get them."""
        names = list(map(str, range(len(sent))))
        content, base = RecordDict({"": pack(names, reply)}), {"": dict(pack(names, sent))}
        return unpack(array_records(expand(compact(content, base, self), base))[""])


def compact(
    reply: RecordDict, sent: Sent, rounder: ReplyRounder | None = None, buffers: Collection[str] = ()
) -> RecordDict:
    """`reply`, with patches in the place of the records that they shorten."""
    records, unused = dict(reply.items()), dict(sent)
    for key, record in array_records(reply).items() if sent else ():
        # A legacy client's arrays come back under another key.
        fitting = (each for each in (key, *unused) if not unused.get(each, {}).keys().isdisjoint(record))
        if (chosen := next(fitting, None)) is None:
            continue
        base, changes = unused.pop(chosen), dict[str, Change]()
        for name, array in record.items():
            if is_same(array, old := base.get(name)):
                changes[name] = Op.SAME, b""
            elif rounder and old and name not in buffers and is_alike(array, old) and is_roundable(array):
                op, values = difference(array, old)
                if code := rounder.code(values):
                    changes[name] = op, code
        if patch := patches.diff(record, base, changes):
            records[key] = patches.to_record(chosen, [patch])
    return flower.filled(RecordDict(), records)


def expand(reply: RecordDict, sent: Sent) -> RecordDict:
    """The inverse of `compact`, or a `WireError`. It adds at most the size of `sent` to what has arrived."""
    unused = dict(sent)
    for key, record in array_records(reply).items():
        if found := patches.from_record(record):
            base, chain = found
            if base not in unused or len(chain) > 1:
                raise WireError("its compressed arrays are not written against those that it was sent")
            reply[key] = flower.filled(ArrayRecord(), patches.apply(chain[0], unused.pop(base)))
    return reply
