"""The run directory: what a run writes as it goes, and how to read it back."""

from hedgerow.record.directory import RunDirectory
from hedgerow.record.merging import read_runs
from hedgerow.record.reading import Line, Run, read_run

__all__ = ["Line", "Run", "RunDirectory", "read_run", "read_runs"]
