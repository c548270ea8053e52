"""Honest federations that are few, unequal or non-IID. Each is a function of a seed, and returns its sites.

The images are Fashion-MNIST, pooled to 14 x 14. The patients are those of examples/hospitals.
"""

import runpy
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

CLASSES = 10
EVEN = np.full(CLASSES, 1 / CLASSES)
SIZES = 6000, 1600, 800, 300, 120
HOSPITALS = Path(__file__).parent.parent / "examples" / "hospitals" / "make_data.py"


class Site(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    """Class indices, or the numbers of a regression."""
    x_test: np.ndarray
    y_test: np.ndarray


@cache
def fashion(root):
    def read(name, offset):
        return np.fromfile(Path(root, "FashionMNIST", "raw", name), np.uint8, offset=offset)

    def part(name):
        images = read(f"{name}-images-idx3-ubyte", 16).reshape(-1, 14, 2, 14, 2)
        labels = read(f"{name}-labels-idx1-ubyte", 8).astype(np.int64)
        return images.mean((2, 4), np.float32) / 255, labels

    return part("train"), part("t10k")


def images(root, random, sizes, mixes=None, views=None):
    """Sites of `sizes`, each with its mix of classes and its view of an image. They share no training image.

    A site is tested on as many test images as its mix allows.
    """
    (x, y), (x_test, y_test) = fashion(root)
    left = [list(random.permutation(np.flatnonzero(y == label))) for label in range(CLASSES)]
    sites = []
    for node, size in enumerate(sizes):
        mix, view = EVEN if mixes is None else mixes[node], (views or {}).get(node, lambda x: x)
        labels = random.choice(CLASSES, size, p=mix)
        own = [left[label].pop() for label in labels]
        counts = np.rint(1000 * mix / mix.max()).astype(int)
        test = np.concatenate([np.flatnonzero(y_test == label)[:count] for label, count in enumerate(counts)])
        flat = (np.ascontiguousarray(view(each).reshape(len(each), -1)) for each in (x[own], x_test[test]))
        sites.append(Site(next(flat), y[own], next(flat), y_test[test]))
    return sites


def turned(x):
    return np.rot90(x, axes=(1, 2))


def dimmed(x):
    return 0.6 * x + 0.3


def dirichlet(root, random, nodes, alpha, total=10_000):
    """Each class is cut among the nodes, so their sizes differ too."""
    counts = random.dirichlet(np.full(nodes, alpha), CLASSES).T * total / CLASSES + 1e-6
    sizes = np.maximum(counts.sum(1).astype(int), 16)
    return images(root, random, sizes, counts / counts.sum(1, keepdims=True))


def log_normal(root, random):
    sizes = np.sort(random.lognormal(5.5, 1.1, 20).clip(16, 5000).astype(int))[::-1]
    return images(root, random, sizes, random.dirichlet(np.ones(CLASSES), 20))


def rare_class(root, random):
    without = np.r_[np.full(9, 1 / 9), 0]
    return images(root, random, [600] * 8, [without] * 6 + [EVEN] * 2)


def two_classes(root, random):
    one = np.eye(CLASSES)
    mixes = [(one[node % 10] + one[(node + 1 + 2 * (node // 10)) % 10]) / 2 for node in range(20)]
    return images(root, random, [500] * 20, mixes)


def one_with_all(root, random):
    one = np.eye(CLASSES)
    return images(root, random, [800] * 5, [(one[node] + one[node + 4]) / 2 for node in range(4)] + [EVEN])


def unequal_and_skewed(root, random):
    return images(root, random, SIZES, random.dirichlet(np.ones(CLASSES), 5))


def two_groups(root, random):
    odd = np.arange(CLASSES) % 2
    return images(root, random, [600] * 11, [0.04 + 0.12 * odd] * 6 + [0.16 - 0.12 * odd] * 5)


def patients(random, label):
    """Five hospitals, the largest with 68% of the patients. Only the inputs are standardised."""
    import pandas as pd

    example = runpy.run_path(HOSPITALS)
    tables = [
        example["records"](hospital, count, random)
        for hospital, size in zip(example["HOSPITALS"], SIZES, strict=True)
        for count in (size, 8000)
    ]
    table = pd.concat(tables)
    y = table.pop(label).to_numpy()
    y = y.astype(np.float32) if label == "stay_days" else (y == "yes").astype(np.int64)
    inputs = pd.get_dummies(table.drop(columns="readmitted", errors="ignore"), dtype=float)
    x = ((inputs - inputs.mean()) / inputs.std()).fillna(0).to_numpy(np.float32)
    cuts = np.cumsum([len(each) for each in tables])[:-1]
    xs, ys = np.split(np.ascontiguousarray(x), cuts), np.split(y, cuts)
    return [Site(xs[at], ys[at], xs[at + 1], ys[at + 1]) for at in range(0, len(xs), 2)]


def rare_outcome(random):
    """The largest hospital's patients, with each outcome cut among 20 sites by Dirichlet 0.5."""
    x, y, x_test, y_test = patients(random, "readmitted")[0]
    owners = np.choose(y, [random.choice(20, len(y), p=mix) for mix in random.dirichlet([0.5] * 20, 2)])
    return [Site(x[owners == node], y[owners == node], x_test, y_test) for node in np.unique(owners)]


FEDERATIONS = {
    "5 unequal": lambda root, random: images(root, random, SIZES),
    "20 log-normal": log_normal,
    "2 of 10 dimmed": lambda root, random: images(root, random, [600] * 10, views={8: dimmed, 9: dimmed}),
    "3 of 12 turned": lambda root, random: images(
        root, random, [600] * 12, views=dict.fromkeys((9, 10, 11), turned)
    ),
    "2 of 8 have a class": rare_class,
    "20 of two classes": two_classes,
    "20 by Dirichlet 0.1": lambda root, random: dirichlet(root, random, 20, 0.1),
    "20 by Dirichlet 0.5": lambda root, random: dirichlet(root, random, 20, 0.5),
    "5 by Dirichlet 0.5": lambda root, random: dirichlet(root, random, 5, 0.5),
    "1 of 10 is 20x": lambda root, random: images(root, random, [6000] + [300] * 9),
    "6 and 5 differ": two_groups,
    "3 unequal": lambda root, random: images(
        root, random, (4000, 1000, 200), random.dirichlet(np.full(CLASSES, 3), 3)
    ),
    "1 of 5 has every class": one_with_all,
    "5 unequal and skewed": unequal_and_skewed,
    "2 alike": lambda root, random: images(root, random, (1000, 1000)),
    "table": lambda _, random: patients(random, "readmitted"),
    "table, skewed": lambda _, random: rare_outcome(random),
    "regression": lambda _, random: patients(random, "stay_days"),
}


def sites_of(name, root, seed):
    return FEDERATIONS[name](root, np.random.default_rng(seed))
