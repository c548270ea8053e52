"""What both coordinators take from their Grid for the record: its traffic, and the state to checkpoint."""

from flwr.serverapp import Grid

from hedgerow.common.states import Stateful
from hedgerow.strategies.aggregator import Aggregator


def stateful_parts(grid: Grid, aggregator: Aggregator) -> dict[str, Stateful]:
    """What keeps state between rounds, each under its key in a checkpoint."""
    parts = {"strategy": aggregator, "nodes": grid, "coalition": aggregator.hook}
    parts["rounding"] = getattr(grid, "rounding", None)
    return {name: part for name, part in parts.items() if isinstance(part, Stateful)}


def traffic_of(grid: Grid) -> dict[str, int]:
    """What has crossed the network since this was last called."""
    if not hasattr(grid, "take_traffic"):
        return {}
    links = grid.take_traffic().values()
    return {
        "bytes-sent": sum(link.bytes_sent for link in links),
        "bytes-received": sum(link.bytes_received for link in links),
    }
