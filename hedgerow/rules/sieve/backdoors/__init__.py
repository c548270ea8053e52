"""Sieve's test for backdoors. docs/backdoors.md has the method and its limits."""

from hedgerow.rules.sieve.backdoors.inspection import REASON, Inspection
from hedgerow.rules.sieve.backdoors.suspects import Suspects

__all__ = ["REASON", "Inspection", "Suspects"]
