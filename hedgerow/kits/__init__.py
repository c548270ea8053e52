"""Kits: the folder that each machine is given, and their issue, renewal and revocation."""

from hedgerow.kits.kit import Kit
from hedgerow.kits.provisioning import KitSet

__all__ = ["Kit", "KitSet"]
