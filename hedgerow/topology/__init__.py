"""Who is linked to whom, and who does what. networkx loads only when a graph is built."""

from hedgerow.topology.settings import Topology

__all__ = ["Topology"]
