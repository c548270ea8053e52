"""Aggregation rules: a matrix of updates in, a verdict out.

>>> rule = make("multi-krum", f=1)
>>> rule([[1.0], [2.0], [3.0], [4.0], [99.0]]).rejected
[4]

Each rule is one file of this package. Its class is an attribute too, such as `rules.MultiKrum`.
"""

from typing import Any

from hedgerow.errors import SettingError
from hedgerow.rules.base import PRE_AGGREGATORS, RULES, Context, PreAggregator, Rule, TolerantRule, Verdict
from hedgerow.rules.updates import Outcome, Updates

__all__ = [
    "PRE_AGGREGATORS",
    "RULES",
    "Context",
    "Outcome",
    "PreAggregator",
    "Rule",
    "TolerantRule",
    "Updates",
    "Verdict",
    "make",
]


def make(name: str, /, **options: Any) -> Rule:
    """A rule by name. An unknown name or option raises a `SettingError`."""
    if name in PRE_AGGREGATORS:
        raise SettingError(f'{name} goes before a rule, as in make("trimmed-mean", pre=["{name}"])')
    return RULES.make(name, **options)


def __getattr__(name: str) -> Any:
    if name[:1].isupper():
        for kind in (*RULES.values(), *PRE_AGGREGATORS.values()):
            if kind.__name__ == name:
                return kind
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
