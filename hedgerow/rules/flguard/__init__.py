"""FLGuard, reconstructed: its authors published no code for the defence. docs/rules.md lists the choices."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import Field, PrivateAttr

from hedgerow.common.errors import SettingError
from hedgerow.common.states import nest, part
from hedgerow.layout import Array
from hedgerow.rules.algebra import lowest, mask, principal_scores, product
from hedgerow.rules.base import Context, Rule
from hedgerow.rules.kernels import Indices, Mask
from hedgerow.rules.kernels.threads import in_parallel, serial_blas
from hedgerow.rules.updates import Outcome, Updates

VIEWS = ("high-variance", "random")
SHORTLIST = 4
"""The coordinates of highest variance are chosen among this many times as many."""


@dataclass(frozen=True)
class Branch:
    """One fitted view of the updates."""

    columns: Indices
    scale: Array
    encoder: Array

    def majority(self, features: Array, method: str) -> Mask:
        """Which rows lie in the larger of two clusters, given their values at `columns`."""
        from scipy.cluster.hierarchy import leaves_list, linkage

        from hedgerow.rules.flguard import contrastive

        n = len(features)
        if n < 3 or (features == features[0]).all():
            return np.ones(n, bool)
        with serial_blas():
            encoded = contrastive.encode(self.encoder, np.clip(features / self.scale, -1e100, 1e100))
        encoded -= encoded.mean(0)
        tree = linkage(principal_scores(product(encoded, encoded.T), 2)[1], method)
        # The last link joins the two clusters. Its first end is a row, or n plus an earlier link.
        end = int(tree[-1, 0])
        size = 1 if end < n else int(tree[end - n, 3])
        first = mask(leaves_list(tree)[:size], n)
        return np.ones(n, bool) if 2 * size == n else first if 2 * size > n else ~first


@dataclass(frozen=True)
class Window:
    """What the next refit trains on: the rounds since the last, at the only columns that it can choose."""

    size: Array
    """`d` and `rounds`, as the one array that a checkpoint holds."""
    columns: Indices
    """The shortlist for the high-variance view, then the random view's columns."""
    rows: Array

    @property
    def d(self) -> int:
        """The number of values in an update."""
        return int(self.size[0])

    @property
    def rounds(self) -> int:
        """The number of rounds that `rows` hold."""
        return int(self.size[1])


class FLGuard(Rule):
    """The mean of the updates that two contrastive models both place in the larger of two clusters.

    One model sees the coordinates of highest variance, the other a secret random sample. Each scales them,
    encodes them, projects on two principal components and clusters. Both are refitted every `period` rounds
    on those rounds' updates. It needs no f and no clean data, and drops someone even if all are honest.

    >>> FLGuard()([[1.0, 2.0], [1.1, 2.0], [1.0, 2.1], [-9.0, 9.0]]).rejected
    [3]

    Lee et al., "FLGuard: Byzantine-Robust Federated Learning via Ensemble of Contrastive Models", 2023.
    https://arxiv.org/abs/2403.02846
    """

    name = "flguard"
    precondition = "an honest majority"

    width: int = Field(256, ge=1, le=8192)
    """Coordinates in each view, and the width of its network. The paper has 3072."""
    period: int = Field(5, ge=1, le=1000)
    """Rounds from one refit to the next."""
    linkage: Literal["single", "average", "complete", "ward"] = "single"
    """How the clustering measures the distance between two groups."""

    _branches: tuple[Branch, ...] = PrivateAttr(())
    _window: Window | None = PrivateAttr(None)

    @property
    def branches(self) -> tuple[Branch, ...]:
        """The views that will filter the next round. There are none before the first."""
        return self._branches

    def aggregate(self, updates: Updates, f: int, context: Context) -> Outcome:
        if self._window is not None and self._window.d != updates.d:
            raise SettingError(f"flguard was fitted to {self._window.d} values, not {updates.d}")
        # Before any refit there are no branches, so the first round is judged by a fit to its own updates.
        first_window = None if self._branches else self._extended(updates, context)
        branches = self._fit(first_window, context) if first_window else self._branches
        votes = [
            branch.majority(updates.columns(branch.columns).array(), self.linkage) for branch in branches
        ]

        def why(row: int) -> str:
            views = " and the ".join(view for view, vote in zip(VIEWS, votes, strict=True) if not vote[row])
            return f"in the smaller cluster on the {views} coordinates"

        def remember() -> None:
            window = first_window or self._extended(updates, context)
            if window.rounds < self.period:
                self._branches, self._window = branches, window
            else:
                self._branches = self._fit(window, context)
                self._window = Window(np.array([updates.d, 0]), window.columns[:0], window.rows[:0].copy())

        return replace(updates.mean(votes[0] & votes[1], why), remember=remember)

    def _extended(self, updates: Updates, context: Context) -> Window:
        """The window with this round added. Its first round settles the columns."""
        window = self._window
        if window is None or not window.rounds:
            variances = np.concatenate(
                [_variances(updates.columns(span).array()) for span in updates.spans()]
            )
            count = min(SHORTLIST * self.width, updates.d)
            shortlist = np.argpartition(-variances, count - 1)[:count]
            sample = context.generator(self.name).choice(updates.d, min(self.width, updates.d), replace=False)
            columns = np.concatenate([np.sort(shortlist), np.sort(sample)])
            window = Window(np.array([updates.d, 0]), columns, np.empty((0, len(columns)), np.float32))
        rows = np.concatenate([window.rows, updates.columns(window.columns).array()])
        return Window(np.array([updates.d, window.rounds + 1]), window.columns, rows)

    def _fit(self, window: Window, context: Context) -> tuple[Branch, ...]:
        from hedgerow.rules.flguard import contrastive

        width, total = min(self.width, window.d), len(window.columns)
        views = np.sort(lowest(-_variances(window.rows[:, :-width]), width)), np.arange(total - width, total)

        def fit(view: int) -> Branch:
            rows = window.rows[:, views[view]]
            scale = np.abs(rows).max(0).astype(float)
            scale[scale == 0] = 1
            encoder = contrastive.fit((rows / scale).astype(np.float32), context.generator(self.name, view))
            return Branch(window.columns[views[view]], scale, encoder)

        with serial_blas():
            return tuple(in_parallel(fit, len(views)))

    def state(self) -> dict[str, Array]:
        if self._window is None:
            return {}
        branches = {view: vars(branch) for view, branch in zip(VIEWS, self._branches, strict=True)}
        return {key: array.copy() for key, array in nest(**branches, window=vars(self._window)).items()}

    def restore(self, state: Mapping[str, Array]) -> None:
        state = {key: array.copy() for key, array in state.items()}
        self._branches = tuple(Branch(**part(state, view)) for view in VIEWS) if state else ()
        self._window = Window(**part(state, "window")) if state else None


def _variances(rows: Array) -> Array:
    return rows.var(0, dtype=float)
