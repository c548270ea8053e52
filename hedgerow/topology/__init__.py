"""Who is linked to whom, and who does what."""

from hedgerow.topology.settings import Topology

__all__ = ["Topology"]
