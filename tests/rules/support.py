"""Updates to aggregate, and a way to run any rule on them."""

import numpy as np
import pytest
import torch

from hedgerow import rules
from hedgerow.rules.kernels import host

NAMES = [name for name, kind in rules.RULES.items() if kind.__module__.startswith("hedgerow.")]
"""Every rule of the package, so that a new one is tested by existing."""

on_each_device = pytest.mark.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])


def honest(n, d=200, seed=0):
    """Updates that share a direction and differ in how noisy they are."""
    random = np.random.default_rng(seed)
    signal = np.random.default_rng(d).normal(0.3, 0.5, d)
    return (signal + random.normal(size=(n, d)) * random.uniform(0.7, 1.3, (n, 1))).astype(np.float32)


def root_for(rows):
    return honest(8, np.shape(rows)[1], seed=99).mean(0)


def make(name, f=None, **options):
    """A rule, told f if it takes one."""
    return rules.make(name, **options, **({"f": f} if "f" in rules.RULES[name].model_fields else {}))


def context_for(rule, rows, ids=None, **given):
    """What the rule needs: a root update, a model, or a row of its own, which is the shortest."""
    sizes = np.nan_to_num(np.abs(np.asarray(rows)).max(1), nan=np.inf)
    own = list(range(len(sizes)) if ids is None else ids)[sizes.argmin()] if len(sizes) else 0
    needed = {"root": root_for(rows), "model": 100 * root_for(rows), "own": own}
    return rules.Context(**{field: needed[field] for field in rule.needs} | given)


def run(rule, rows, device="cpu", ids=None, **context):
    """The verdict, with its update in numpy."""
    context = context_for(rule, rows, ids, **context)
    verdict = rule(rows if device == "cpu" else torch.tensor(rows, device=device), ids, context)
    return rules.Verdict(host(verdict.update), verdict.weights, verdict.rejected, verdict.reasons)


def assert_close(actual, expected, tolerance=2e-5):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())
