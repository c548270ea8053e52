"""FLGuard's contrastive network, in numpy so that it trains the same way on any number of threads.

Encoder: h = dropout(leaky(x W₀ + b₀)). Projector: z = unit(leaky(h W₁ + b₁) W₂ + b₂).
A network is one array (3, D + 1, D): each layer's weights, with its bias as the last row.
Import this on first use, since it loads numba.
"""

import numpy as np

from hedgerow.layout import Array
from hedgerow.rules.kernels.compiler import compiled

BATCH = 32
EPOCHS = 5
LEARNING_RATE = 1e-3
WEIGHT_DECAY = 0.01
DROPOUT = 0.2
LEAKY_SLOPE = 0.01
NOISE = 1e-4
NOISE_SHARE = 0.1
TEMPERATURE = 0.01


def encode(layer: Array, rows: Array) -> Array:
    """h for each row, without dropout."""
    return _leaky(_linear(layer, rows))[0]


def fit(rows: Array, random: np.random.Generator) -> Array:
    """Train a fresh network, by AdamW, to match two noisy views of each row. Returns the encoder's layer."""
    width = rows.shape[1]
    network = (2 * random.random((3, width + 1, width), np.float32) - 1) / np.float32(width**0.5)
    grad, first_moment, second_moment = (np.zeros_like(network) for _ in range(3))
    flat = [array.reshape(-1) for array in (network, grad, first_moment, second_moment)]
    step = 0
    for _ in range(EPOCHS):
        shuffled = random.permutation(rows)
        for start in range(0, len(rows), BATCH):
            views = np.tile(shuffled[start : start + BATCH], (2, 1))
            noisy = np.flatnonzero(random.random(views.size, np.float32) < NOISE_SHARE)
            views.reshape(-1)[noisy] += NOISE * random.standard_normal(len(noisy), np.float32)
            dropout_mask = (random.random(views.shape, np.float32) >= DROPOUT) / np.float32(1 - DROPOUT)
            gradient(network, views, dropout_mask, grad)
            step += 1
            adamw(*flat, step, LEARNING_RATE, WEIGHT_DECAY)
    return network[0].copy()


def gradient(network: Array, views: Array, dropout_mask: Array, out: Array) -> None:
    """Write to `out` the gradient of NT-Xent, where view i is the partner of view i + B.

    The loss is the mean of −ln[exp(⟨zᵢ, z_partner⟩/τ) / Σ_{k≠i} exp(⟨zᵢ, z_k⟩/τ)].
    """
    count = len(views)
    encoded, encoder_slopes = _leaky(_linear(network[0], views))
    encoded *= dropout_mask
    hidden, hidden_slopes = _leaky(_linear(network[1], encoded))
    projected = _linear(network[2], hidden)
    lengths = np.maximum(np.linalg.norm(projected, axis=1, keepdims=True), 1e-12)
    z = projected / lengths

    logits = z @ z.T / TEMPERATURE
    np.fill_diagonal(logits, -np.inf)
    logits -= logits.max(1, keepdims=True)
    softmax = np.exp(logits) * (logits > -30)  # The rest would be subnormal further on, which is slow.
    softmax /= softmax.sum(1, keepdims=True)
    softmax[np.arange(count), np.arange(count) - count // 2] -= 1
    error = (softmax + softmax.T) @ z / (TEMPERATURE * count)
    error = (error - z * (error * z).sum(1, keepdims=True)) / lengths

    for layer, inputs in ((2, hidden), (1, encoded), (0, views)):
        np.matmul(inputs.T, error, out=out[layer, :-1])
        out[layer, -1] = error.sum(0)
        if layer:
            error = (
                error
                @ network[layer, :-1].T
                * (hidden_slopes if layer == 2 else encoder_slopes * dropout_mask)
            )


@compiled
def adamw(
    weights: Array,
    grad: Array,
    first_moment: Array,
    second_moment: Array,
    step: int,
    rate: float,
    decay: float,
) -> None:
    """One AdamW step on flat float32 arrays, in one pass."""
    single = np.float32
    decay_factor, step_size, unbias = (
        single(1 - rate * decay),
        single(rate / (1 - 0.9**step)),
        single(1 / (1 - 0.999**step)),
    )
    for k in range(len(weights)):
        first_moment[k] = single(0.9) * first_moment[k] + single(0.1) * grad[k]
        second_moment[k] = single(0.999) * second_moment[k] + single(0.001) * grad[k] * grad[k]
        scale = np.sqrt(unbias * second_moment[k]) + single(1e-8)
        weights[k] = decay_factor * weights[k] - step_size * first_moment[k] / scale


def _linear(layer: Array, rows: Array) -> Array:
    return rows @ layer[:-1] + layer[-1]


def _leaky(values: Array) -> tuple[Array, Array]:
    """The leaky ReLU of `values`, and its derivative."""
    slopes = np.maximum(values > 0, values.dtype.type(LEAKY_SLOPE))
    return values * slopes, slopes
