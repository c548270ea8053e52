"""Prometheus metrics. Each collector joins the registry that it is given, and `serving` exposes that."""

from hedgerow.monitoring.client import ClientMetrics
from hedgerow.monitoring.devices import DeviceMetrics, reporting_device
from hedgerow.monitoring.endpoint import serving
from hedgerow.monitoring.monitor import Monitor
from hedgerow.monitoring.rounds import RoundMetrics

__all__ = ["ClientMetrics", "DeviceMetrics", "Monitor", "RoundMetrics", "reporting_device", "serving"]
