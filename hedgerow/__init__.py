"""Byzantine-robust federated learning on real networks, built on Flower."""

import os

# Flower reads these as it is imported, and otherwise calls home.
os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")
