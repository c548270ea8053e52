"""Reports of runs and sweeps: one HTML file that works offline, and exports."""

from hedgerow.reports.page import read_results, write_report

__all__ = ["read_results", "write_report"]
