"""Flower Grids, in one process and over gRPC with mutual TLS."""

from hedgerow.network.grpc_grid import GrpcGrid
from hedgerow.network.local import LocalGrid
from hedgerow.network.uplink import Uplink

__all__ = ["GrpcGrid", "LocalGrid", "Uplink"]
