"""Reports: one HTML file that works offline."""

from hedgerow.reports.run import write_report

__all__ = ["write_report"]
