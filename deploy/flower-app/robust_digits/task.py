"""The model, its data and an ordinary `NumPyClient`. Nothing here knows of Hedgerow."""

import numpy as np
from flwr.client import NumPyClient
from scipy.special import softmax
from sklearn.datasets import load_digits

PIXELS, CLASSES, TEST_SIZE = 64, 10, 360
STEPS, RATE = 30, 1.0


def first_model():
    return [np.zeros((PIXELS, CLASSES), np.float32), np.zeros(CLASSES, np.float32)]


def digits(rows):
    """Some `rows` of the digits, in a shuffled order that is the same everywhere."""
    x, y = load_digits(return_X_y=True)
    chosen = np.random.default_rng(0).permutation(len(y))[rows]
    return x[chosen].astype(np.float32) / 16, y[chosen]


def accuracy(model):
    (weights, bias), (x, y) = model, digits(slice(TEST_SIZE))
    return float(np.mean((x @ weights + bias).argmax(axis=1) == y))


class DigitsClient(NumPyClient):
    def __init__(self, partition, partitions):
        self.x, self.y = digits(slice(TEST_SIZE + partition, None, partitions))

    def fit(self, parameters, config):
        (weights, bias), targets = parameters, np.eye(CLASSES, dtype=np.float32)[self.y]
        for _ in range(STEPS):
            errors = (softmax(self.x @ weights + bias, axis=1) - targets) / len(self.y)
            weights, bias = weights - RATE * self.x.T @ errors, bias - RATE * errors.sum(axis=0)
        return [weights, bias], len(self.y), {}
