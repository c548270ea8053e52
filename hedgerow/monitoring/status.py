"""A server's queue and members, from the report that `hedgerow status` shows."""

from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import Metric

from hedgerow.monitoring.devices import Figures
from hedgerow.monitoring.families import gauge


def status_metrics(report: Mapping[str, Any]) -> Iterator[Metric]:
    """Titles and reasons are left to `hedgerow status`, since they are free text."""
    nodes = [node for node in report["nodes"] if node["state"] != "revoked"]
    declined = {node["name"]: bool(node["declined"]) for node in nodes}
    yield gauge("node_declined", "Whether a node declined the last job offered to it.", declined, "node")
    quarantined = {node["name"]: node["quarantined"] for node in nodes}
    yield gauge("node_quarantined", "Whether the operator keeps a node out of jobs.", quarantined, "node")
    trusted = {node["name"]: node["trusted"] for node in nodes}
    yield gauge("node_trusted", "Whether the operator has told the server to trust a node.", trusted, "node")

    def jobs(status: str) -> list[Mapping[str, Any]]:
        return [job for job in report["jobs"] if job["status"] == status]

    yield gauge("queued_jobs", "The jobs that wait for their turn.", len(jobs("queued")))
    running = next((job["id"] for job in jobs("running")), None)
    yield gauge("running_job", "The number of the job that is running.", running)
    failed = {str(job["id"]): job["ended"] for job in jobs("failed")[-1:]}
    yield gauge("job_failure_timestamp_seconds", "When the latest job to fail did so.", failed, "id")


def reported_figures(report: Mapping[str, Any]) -> dict[str, Figures]:
    """By name, the figures of each node that is answering. Nodes give them between jobs too."""
    return {
        node["name"]: {f"device-{key}": value for key, value in node["device"].items()}
        for node in report["nodes"]
        if node["state"] == "connected" and not node["late"]
    }
