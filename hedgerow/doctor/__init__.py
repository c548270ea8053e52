"""Checks a machine and its kit, and says how to fix each fault."""

from hedgerow.doctor.checks import examine
from hedgerow.doctor.findings import Finding

__all__ = ["Finding", "examine"]
