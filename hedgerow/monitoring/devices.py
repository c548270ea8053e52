"""How busy, full and hot each machine is. A node's figures travel with its replies, even through NAT."""

import time
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import psutil
from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable, Mod
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.registry import Collector

from hedgerow.monitoring.families import gauge
from hedgerow.network.message_types import is_training

THERMOMETER = Path("/sys/class/thermal/thermal_zone0/temp")
FRESH_SECONDS = 1.0

Figures = Mapping[str, float]


class Figure(NamedTuple):
    """A device's metric, its help text, and the range in which a report of it is believed."""

    metric: str
    text: str
    least: float
    most: float


FIGURES = {
    "device-cpu": Figure("device_cpu_ratio", "The share of the machine's CPU in use.", 0, 1),
    "device-memory": Figure("device_memory_ratio", "The share of the machine's memory in use.", 0, 1),
    "device-resident": Figure("device_resident_bytes", "The memory that the node's process holds.", 0, 2**44),
    "device-temperature": Figure("device_temperature_celsius", "The processor's temperature.", -60, 150),
    "device-seconds": Figure("device_train_seconds", "The time that the node last trained for.", 0, 10**6),
}
"""By their key in a reply's metrics."""


class Device:
    """This machine. It is measured at most once in `FRESH_SECONDS`, so that short rounds stay short."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._busy = self._total = self._due = 0.0
        self._figures: Figures = {}

    def read(self) -> Figures:
        """This machine's figures, by their keys in `FIGURES`."""
        with self._lock:
            if time.monotonic() >= self._due:
                self._figures, self._due = self._measure(), time.monotonic() + FRESH_SECONDS
            return self._figures

    def _measure(self) -> Figures:
        figures = {
            "device-cpu": self._cpu(),
            "device-memory": psutil.virtual_memory().percent / 100,
            "device-resident": psutil.Process().memory_info().rss,
        }
        with suppress(OSError, ValueError):  # most virtual machines have none
            figures["device-temperature"] = int(THERMOMETER.read_bytes()) / 1000
        return figures

    def _cpu(self) -> float:
        """Since the last reading. psutil's own figure is kept by thread, and each scrape has a new one."""
        times = psutil.cpu_times()
        total = sum(times)
        busy = total - times.idle - getattr(times, "iowait", 0)
        share = (busy - self._busy) / max(total - self._total, 1e-9)
        self._busy, self._total = busy, total
        return min(max(share, 0), 1)


def reporting_device(device: Device | None = None) -> Mod:
    """A `ClientApp` mod that adds this machine's figures to the metrics of each reply to training."""
    device = device or Device()

    def mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        started = time.perf_counter()
        reply = call_next(message, context)
        if is_training(message) and reply.has_content():
            for metrics in reply.content.metric_records.values():
                metrics.update({**device.read(), "device-seconds": time.perf_counter() - started})
        return reply

    return mod


class DeviceMetrics(Collector):
    """The figures of this machine, which is called `name`, and those that other nodes last reported."""

    def __init__(self, registry: CollectorRegistry, name: str) -> None:
        self.device = Device()
        self._name = name
        self._reports: dict[str, Figures] = {}
        registry.register(self)

    def update(self, reports: Mapping[str, Figures], keep: Container[str]) -> None:
        """Take in `reports`, by node. They may be lies, so only known and possible figures are shown.

        Of the earlier reports, those of the nodes in `keep` stay.
        """
        kept = {name: report for name, report in self._reports.items() if name in keep}
        self._reports = kept | {name: believable(report) for name, report in reports.items()}

    def collect(self) -> Iterator[Metric]:
        reports = self._reports | {self._name: self.device.read()}
        for key, figure in FIGURES.items():
            values = {name: report[key] for name, report in reports.items() if key in report}
            yield gauge(figure.metric, figure.text, values, "node")


def believable(report: Mapping[str, Any]) -> Figures:
    """The figures in a node's `report` that are known and possible."""
    found = ((key, figure) for key, figure in FIGURES.items() if isinstance(report.get(key), int | float))
    return {key: report[key] for key, figure in found if figure.least <= report[key] <= figure.most}
