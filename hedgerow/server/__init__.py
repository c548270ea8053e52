"""The server of a centralized federation."""

from hedgerow.server.coordinator import Coordinator
from hedgerow.server.rounds import Observer
from hedgerow.server.serving import gather, linger, listening

__all__ = ["Coordinator", "Observer", "gather", "linger", "listening"]
