"""Whatever one node sends, it is left out and named, and the round completes."""

import numpy as np
import pytest
from flwr.app import Array, ConfigRecord, Message, MetricRecord, RecordDict

from hedgerow import rules
from hedgerow.common.errors import PreconditionError, SettingError
from hedgerow.network import LocalGrid
from hedgerow.strategies import RobustStrategy
from hedgerow.strategies.robust import StalledError
from tests.grids import grpc_grid, named, record, scripted

NODES, LIAR = 11, 4
RULES = ["fedavg", "median", "trimmed-mean", "krum", "multi-krum", "bulyan"]
MODEL = {
    "weight": np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4),
    "bias": np.ones(3, np.float32),
    "norm.running_mean": np.zeros(3, np.float32),
    "norm.running_var": np.ones(3, np.float32),
    "norm.num_batches_tracked": np.array(0),
}


def honest(node, arrays, metrics, scale=0.1):
    random = np.random.default_rng(node)
    for name in ("weight", "bias", "norm.running_mean", "norm.running_var"):
        arrays[name] += scale * random.random(arrays[name].shape, np.float32)
    arrays["norm.num_batches_tracked"] += 5
    metrics["loss"] = 1 + node / 100


def app_with(lie, liars=(LIAR,)):
    def train(node, arrays, metrics):
        honest(node, arrays, metrics)
        if node in liars:
            lie(arrays, metrics)

    return scripted(train)


def play(lie, rule="multi-krum", liars=(LIAR,), rounds=1, grid=None, **options):
    strategy = RobustStrategy(rules.make(rule, **options), fraction_evaluate=0.0, secret=0)
    result = strategy.start(grid or LocalGrid(app_with(lie, liars), NODES), record(MODEL), rounds)
    return named(result.arrays), strategy.outcome, result.train_metrics_clientapp[rounds]


def replace(name, change):
    return lambda arrays, _: arrays.update({name: change(arrays[name])})


def with_value(value):
    return replace(
        "weight", lambda weight: np.where(weight == weight[1, 2], value, weight).astype(type(value))
    )


def raw(change):
    return replace("weight", lambda a: Array("float32", a.shape, "numpy.ndarray", change(Array(a).data)))


def crash(*_):
    raise RuntimeError("out of memory")


def assert_same(model, expected):
    assert list(model) == list(expected)
    for name in model:
        np.testing.assert_array_equal(model[name], expected[name], strict=True)


LIES = {
    "nan": (with_value(np.float32("nan")), "NaN"),
    "inf": (with_value(np.float32("-inf")), "infinity"),
    "square overflows": (with_value(np.float32(3e38)), "overflows"),
    "beyond float32": (with_value(np.float64(1e300)), "infinity"),
    "wrong shape": (replace("bias", lambda bias: bias[:2]), "shape"),
    "broadcastable": (replace("weight", lambda weight: weight[:1]), "shape"),
    "transposed": (replace("weight", np.transpose), "shape"),
    "missing": (lambda arrays, _: arrays.pop("bias"), "lacks"),
    "extra": (lambda arrays, _: arrays.update(more=np.ones(1)), "6 arrays"),
    "renamed": (lambda arrays, _: arrays.update(other=arrays.pop("bias")), "lacks"),
    "strings": (replace("bias", lambda bias: bias.astype(str)), "holds str"),
    "integers": (replace("bias", lambda bias: bias.astype(int)), "holds int64"),
    "complex": (replace("bias", lambda bias: bias.astype(complex)), "holds complex"),
    "short bytes": (raw(lambda data: data[:-4]), "bytes"),
    "long bytes": (raw(lambda data: data + b"1234"), "bytes"),
    "no bytes": (raw(lambda data: b""), "bytes"),
    "broken header": (raw(lambda data: data.replace(b"{", b"(")), "bytes"),
    "pickle": (raw(lambda data: data.replace(b"'<f4'", b"'|O' ")), "bytes"),
    "nan buffer": (replace("norm.running_mean", lambda mean: mean * np.nan), "NaN"),
    "negative variance": (replace("norm.running_var", np.negative), "variance"),
}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("case", LIES)
def test_an_invalid_reply_is_named_and_changes_nothing(case, rule):
    lie, cause = LIES[case]
    model, outcome, metrics = play(lie, rule)
    assert cause in outcome.rejections[LIAR].detail
    assert LIAR in metrics["rejected"]
    assert_same(model, play(LIES["missing"][0], rule)[0])
    for name, array in model.items():
        assert np.isfinite(array).all()
        assert (array.dtype, array.shape) == (MODEL[name].dtype, MODEL[name].shape)
    assert not np.array_equal(model["weight"], MODEL["weight"])


def test_no_bytes_in_a_reply_stop_a_round_or_spoil_the_model():
    random, kinds = np.random.default_rng(0), set()
    dtypes = ["?", "u1", "i1", ">i8", "f2", "g", "S0", "V4", "M8[s]", "f4,f4"]

    def lie(arrays, _):
        array = arrays[name := random.choice(list(MODEL))]
        if random.random() < 0.2:
            array = np.ones(array.shape, random.choice(dtypes))
        data = bytearray(Array(np.asarray(array)).data)
        for _ in range(random.integers(3)):
            data[random.integers(len(data))] = random.choice([random.integers(256), *b"-9L(,\x7f\xff"])
        arrays[name] = Array("float32", array.shape, "numpy.ndarray", bytes(data))

    grid = LocalGrid(app_with(lie, liars=[0]), 3)
    for _ in range(400):
        model, outcome, _ = play(None, "median", grid=grid)
        assert outcome.skipped is None
        assert outcome.rejections.keys() <= {0}
        kinds.add(outcome.rejections[0].kind if outcome.rejections else "kept")
        for name, array in model.items():
            assert (array.dtype, array.shape) == (MODEL[name].dtype, MODEL[name].shape)
            assert (abs(array - MODEL[name]) <= 5).all()
    assert kinds == {"kept", "malformed", "non-finite"}


def test_invalid_replies_over_grpc(tmp_path):
    current = []
    with grpc_grid(app_with(lambda *reply: current[-1](*reply)), NODES, tmp_path) as grid:
        for lie, cause in LIES.values():
            current.append(lie)
            model, outcome, _ = play(None, grid=grid)
            assert cause in outcome.rejections[LIAR].detail
            assert_same(model, play(lie)[0])


@pytest.mark.parametrize(
    "change",
    [
        lambda arrays, _: arrays.update(weight=arrays.pop("weight")),
        replace("weight", lambda weight: weight.astype(np.float64)),
        replace("weight", np.asfortranarray),
        replace("weight", lambda weight: weight.astype(">f4")),
        replace("norm.running_var", lambda variance: variance.astype(np.float64)),
    ],
)
def test_reordering_and_widening_are_accepted(change):
    model, outcome, _ = play(change, "trimmed-mean")
    assert not outcome.rejections
    assert_same(model, play(None, "trimmed-mean", liars=())[0])


@pytest.mark.parametrize(
    "claim",
    [{"extra": 7}, {"loss": 1e30}, {"loss": float("nan")}, {"loss": [1.0, 2.0]}, {"loss": 10**400}, None],
)
def test_one_node_cannot_set_a_figure(claim):
    _, outcome, metrics = play(
        lambda _, metrics: metrics.update(claim) if claim else metrics.clear(), "median"
    )
    assert not outcome.rejections
    assert 1 < metrics["loss"] < 1.1
    assert "extra" not in metrics


def test_one_node_cannot_set_the_accuracy():
    app = scripted(honest)

    @app.evaluate()
    def evaluate(message, context):
        figures = {"accuracy": 1e6, "num-examples": 10**12} if context.node_id == LIAR else {"accuracy": 0.5}
        content = RecordDict({"metrics": MetricRecord(figures), "notes": ConfigRecord({"accuracy": "high"})})
        return Message(content, reply_to=message)

    result = RobustStrategy().start(LocalGrid(app, NODES), record(MODEL), 1)
    assert dict(result.evaluate_metrics_clientapp[1]) == {"accuracy": 0.5}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("liars", [(LIAR,), range(NODES)])
@pytest.mark.parametrize("count", [0, -5, 10**12, float("nan")])
def test_example_counts_move_only_fedavg(count, liars, rule):
    model, _, _ = play(lambda _, metrics: metrics.update({"num-examples": count}), rule, liars)
    assert np.isfinite(model["weight"]).all()
    if rule != "fedavg":
        assert_same(model, play(None, rule, liars=())[0])


def test_buffers_are_a_median_and_stay_out_of_distances():
    def lie(arrays, _):
        arrays["norm.running_mean"] += 1e6
        arrays["norm.num_batches_tracked"] += 2**62

    model, outcome, _ = play(lie)
    assert outcome.rejected == play(None, liars=())[1].rejected
    assert model["norm.num_batches_tracked"] == 5
    assert (model["norm.running_mean"] < 0.1).all()
    assert (model["norm.running_var"] > 1).all()


def test_the_one_node_that_krum_picks_cannot_set_the_buffers():
    def lie(arrays, _):
        arrays.update(
            {name: MODEL[name] + np.float32(0.05) for name in ("weight", "bias")}
        )  # the mean update
        arrays["norm.running_mean"] += 1e6

    model, outcome, _ = play(lie, "krum")
    assert outcome.accepted == [LIAR]
    assert (model["norm.running_mean"] < 0.1).all()


def test_a_misspelt_buffer_is_refused():
    with pytest.raises(SettingError, match="unknown buffer 'bais'; did you mean 'bias'"):
        RobustStrategy("median", buffers=["bais"]).start(
            LocalGrid(app_with(None, ()), NODES), record(MODEL), 1
        )


@pytest.mark.parametrize("seed", range(5))
def test_tiny_updates_are_ranked_as_in_float64(seed):
    random = np.random.default_rng(seed)
    weights = random.normal(size=20_000).astype(np.float32)
    sent = (weights + 1e-5 * random.normal(size=(NODES, weights.size))).astype(np.float32)
    grid = LocalGrid(scripted(lambda node, arrays, _: arrays.update(w=sent[node])), NODES)
    strategy = RobustStrategy(rules.make("krum", f=2), fraction_evaluate=0.0)
    strategy.start(grid, record({"w": weights}), 1)
    distances = ((sent.astype(float)[:, None] - sent.astype(float)) ** 2).sum(2)
    assert strategy.outcome.accepted == [np.sort(distances)[:, 1 : NODES - 3].sum(1).argmin()]


def test_an_impossible_f_is_refused_at_the_start():
    with pytest.raises(PreconditionError, match="13"):
        play(crash, "krum", range(NODES), f=5)


def test_an_invalid_reply_lowers_f():
    _, outcome, _ = play(LIES["nan"][0], "krum", f=4)
    assert outcome.skipped is None


def test_a_short_round_is_skipped_and_explained():
    with pytest.raises(StalledError, match=r"11 updates, not 10 \(node 4: RuntimeError") as stall:
        play(crash, "krum", f=4)
    assert stall.value.result.train_metrics_clientapp[1]["skipped"] == 1
    assert_same(named(stall.value.result.arrays), MODEL)


def test_a_run_of_skips_ends_with_the_model_intact():
    with pytest.raises(StalledError, match="5 rounds in a row") as stall:
        play(crash, "krum", rounds=20, f=4)
    assert_same(named(stall.value.result.arrays), MODEL)


@pytest.mark.parametrize("rule", RULES)
def test_silent_attackers_cannot_halt_the_defaults(rule):
    assert play(crash, rule, liars=range(5))[1].skipped is None


def by_hand(rule, rearrange):
    grid = LocalGrid(app_with(lambda arrays, _: arrays["bias"].fill(9)), NODES)
    strategy = RobustStrategy(rule, secret=0)
    earlier, current = (
        grid.send_and_receive(strategy.configure_train(number, record(model), ConfigRecord(), grid))
        for number, model in ((1, {name: array * 2 for name, array in MODEL.items()}), (2, MODEL))
    )
    return named(strategy.aggregate_train(2, rearrange(earlier, current))[0])


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "rearrange",
    [
        lambda _, current: current[::-1],
        lambda _, current: current[5:] + current[:5],
        lambda _, current: [current[LIAR]] * 9 + current,
        lambda earlier, current: earlier + current,
    ],
    ids=["reversed", "rotated", "repeated", "stale"],
)
def test_one_vote_each_in_any_order(rearrange, rule):
    assert_same(by_hand(rule, rearrange), by_hand(rule, lambda _, current: current))
