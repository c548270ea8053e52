"""Agreement with Flower and ByzFL, where they implement the same variant."""

import numpy as np
import pytest

from hedgerow import rules
from tests.rules.support import assert_close, honest

N, F = 11, 2


@pytest.fixture(params=range(3))
def rows(request):
    rows = honest(N, seed=request.param).astype(float)
    rows[-F:] *= -2
    return rows


@pytest.fixture(scope="module")
def byzfl():
    return pytest.importorskip("byzfl", reason="needs ByzFL: pip install -e '.[bench]'")


@pytest.mark.parametrize(
    ("ours", "function", "arguments"),
    [
        (rules.FedAvg(), "aggregate", ()),
        (rules.Median(), "aggregate_median", ()),
        (rules.TrimmedMean(f=0.2), "aggregate_trimmed_avg", (0.2,)),
        (rules.Krum(f=F), "aggregate_krum", (F, 0)),
        (rules.MultiKrum(f=F), "aggregate_krum", (F, N - F)),
        (rules.Bulyan(f=F), "aggregate_bulyan", (F,)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_flower(rows, ours, function, arguments):
    flower = pytest.importorskip("flwr.server.strategy.aggregate")
    counts = list(range(1, N + 1)) if function == "aggregate" else [1] * N
    options = {"aggregation_rule": flower.aggregate_krum, "to_keep": 0} if "bulyan" in function else {}
    results = [([row], count) for row, count in zip(rows, counts, strict=True)]
    (expected,) = getattr(flower, function)(results, *arguments, **options)
    assert_close(ours(rows, context=rules.Context(counts=counts)).update, expected, 1e-9)


@pytest.mark.parametrize(
    ("name", "options", "theirs", "arguments"),
    [
        ("median", {}, "Median", {}),
        ("trimmed-mean", {"f": F}, "TrMean", {"f": F}),
        ("krum", {"f": F}, "Krum", {"f": F + 1}),  # It counts one neighbour more.
        ("geometric-median", {"iterations": 3}, "GeometricMedian", {"nu": 1e-6}),
        ("centered-clipping", {"radius": 9, "iterations": 2}, "CenteredClipping", {"tau": 9.0, "L": 2}),
        ("mda", {"f": F}, "MDA", {"f": F}),
        ("meamed", {"f": F}, "Meamed", {"f": F}),
        ("monna", {"f": F}, "MoNNA", {"f": F}),
    ],
)
def test_byzfl_rules(byzfl, rows, name, options, theirs, arguments):
    ours, peer = rules.make(name, **options), getattr(byzfl, theirs)(**arguments)
    for given in (rows, rows + 1):
        assert_close(ours(given, context=rules.Context(own=0)).update, peer(given), 1e-9)


@pytest.mark.parametrize(("name", "theirs"), [("nnm", "NNM"), ("arc", "ARC"), ("clipping", "Clipping")])
def test_byzfl_pre_aggregators(byzfl, rows, name, theirs):
    step = getattr(byzfl, theirs)(2.0 if name == "clipping" else F)
    assert_close(rules.TrimmedMean(f=F, pre=[name])(rows).update, byzfl.TrMean(F)(step(np.copy(rows))), 1e-9)
