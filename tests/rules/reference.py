"""Each deterministic rule as its formula reads, in float64, with no thought for speed."""

from itertools import combinations

import numpy as np
from numpy.linalg import norm


def clip(v, radius):
    return v if norm(v) <= radius else v * radius / norm(v)


def nearest(rows, point, count):
    return sorted(range(len(rows)), key=lambda j: norm(rows[j] - point))[:count]


def around_median(rows, count):
    ranked = np.sort(rows, axis=0)
    order = np.abs(ranked - np.median(rows, axis=0)).argsort(axis=0, kind="stable")
    return np.take_along_axis(ranked, order[:count], 0).mean(0)


def krum_ranking(rows, f):
    def score(i):
        others = sorted(((rows[i] - rows[j]) ** 2).sum() for j in range(len(rows)) if j != i)
        return sum(others[: max(len(rows) - f - 2, 1)])

    return sorted(range(len(rows)), key=score)


def repeated_krum(rows, f, count):
    left = list(range(len(rows)))
    return [left.pop(krum_ranking(rows[left], f)[0]) for _ in range(count)]


def bulyan(rows, f):
    n = len(rows)
    return around_median(rows[repeated_krum(rows, f, n - 2 * f)], n - 4 * f)


def dnc(rows, f):
    centred = rows - rows.mean(0)
    scores = (centred @ np.linalg.svd(centred, full_matrices=False)[2][0]) ** 2
    return rows[scores.argsort(kind="stable")[: len(rows) - f]].mean(0)


def fltrust(rows, root):
    trust = np.array([max(0, g @ root / norm(g) / norm(root)) for g in rows])
    return norm(root) * sum(t * g / norm(g) for t, g in zip(trust, rows, strict=True)) / (trust.sum() or 1)


def geometric_median(rows, iterations):
    v = 0
    for _ in range(iterations):
        v = np.average(rows, axis=0, weights=[1 / max(1e-6, norm(g - v)) for g in rows])
    return v


def centered_clipping(rows, v=0, radius=None, iterations=1):
    for _ in range(iterations):
        tau = radius or np.median(norm(rows - v, axis=1))
        v = v + np.mean([clip(g - v, tau) for g in rows], axis=0)
    return v


def caf(rows, f):
    c, best = np.ones(len(rows)), (np.inf, rows.mean(0))
    while c.sum() > len(rows) - 2 * f:
        mean = np.average(rows, axis=0, weights=c)
        _, values, vectors = np.linalg.svd(np.sqrt(c / c.sum())[:, None] * (rows - mean), full_matrices=False)
        best = min(best, (values[0], mean), key=lambda pair: pair[0])
        t = ((rows - mean) * vectors[0]).sum(1) ** 2 * (c > 0)
        c = c * (1 - t / t.max())
    return best[1]


def best_subset(rows, f, cost):
    return min((rows[list(s)] for s in combinations(range(len(rows)), len(rows) - f)), key=cost).mean(0)


def diameter(rows):
    return ((rows[:, None] - rows) ** 2).sum(2).max()


def foolsgold(rows, histories):
    n = len(rows)
    c = np.array([[a @ b / norm(a) / norm(b) for a in histories] for b in histories]) * (1 - np.eye(n))
    v = c.max(1) + 1e-5
    for i, j in np.ndindex(n, n):
        if v[i] < v[j]:
            c[i, j] *= v[i] / v[j]
    a = np.clip(1 - c.max(1), 0, 1)
    a = np.where(a == a.max(), 0.99, a / a.max())
    return np.average(rows, axis=0, weights=np.clip(np.log(a / (1 - a) + 1e-5) + 0.5, 0, 1))


def arc(rows, f):
    n = len(rows)
    radius = sorted(norm(rows, axis=1), reverse=True)[2 * f * (n - f) // n]
    return np.array([clip(g, radius) for g in rows])


RULES = {
    "fedavg": lambda rows, f, root: rows.mean(0),
    "median": lambda rows, f, root: np.median(rows, axis=0),
    "trimmed-mean": lambda rows, f, root: np.sort(rows, axis=0)[f : len(rows) - f].mean(0),
    "krum": lambda rows, f, root: rows[krum_ranking(rows, f)[0]],
    "multi-krum": lambda rows, f, root: rows[krum_ranking(rows, f)[: len(rows) - f]].mean(0),
    "bulyan": lambda rows, f, root: bulyan(rows, f),
    "dnc": lambda rows, f, root: dnc(rows, f),
    "fltrust": lambda rows, f, root: fltrust(rows, root),
    "geometric-median": lambda rows, f, root: geometric_median(rows, 300),
    "centered-clipping": lambda rows, f, root: centered_clipping(rows),
    "caf": lambda rows, f, root: caf(rows, f),
    "mda": lambda rows, f, root: best_subset(rows, f, diameter),
    "smea": lambda rows, f, root: best_subset(rows, f, lambda part: norm(part - part.mean(0), 2)),
    "meamed": lambda rows, f, root: around_median(rows, len(rows) - f),
    "monna": lambda rows, f, root: rows[nearest(rows, rows[0], len(rows) - f)].mean(0),
    "foolsgold": lambda rows, f, root: foolsgold(rows, rows),
}

PRE_AGGREGATORS = {
    "nnm": lambda rows, f: np.array([rows[sorted(nearest(rows, g, len(rows) - f))].mean(0) for g in rows]),
    "clipping": lambda rows, f: np.array([clip(g, 2.0) for g in rows]),
    "arc": arc,
}
