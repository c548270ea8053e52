"""A scenario's data and model, as each node sees them."""

from functools import cached_property

import numpy as np
from torch import nn

from hedgerow.seeds import generator
from hedgerow.tasks import models, partitions, sources
from hedgerow.tasks.randomness import seeded
from hedgerow.tasks.samples import Samples
from hedgerow.tasks.settings import DataSettings, ModelSettings


class Task:
    def __init__(
        self, data: DataSettings, model: ModelSettings, *, nodes: int, seed: int, root_size: int = 0
    ):
        self.data, self.model, self.nodes, self.seed, self.root_size = data, model, nodes, seed, root_size

    @cached_property
    def _source(self):
        return sources.read(self.data)

    @property
    def classes(self):
        return self._source.classes

    @cached_property
    def _rows(self):
        labels = self._source.train.labels.astype(np.int64)
        held = partitions.hold_out(
            labels, 0 if self._source.test else self.data.holdout, generator("holdout")
        )
        rows, random = np.flatnonzero(~held), generator(self.seed, "partition")
        root = random.choice(rows, self.root_size, replace=False)
        rows = np.setdiff1d(rows, root)
        if self.data.partition == "skew":
            owners = partitions.skew(labels[rows], len(self.classes), self.nodes, self.data.q, random)
        elif self.data.partition == "dirichlet":
            owners = partitions.dirichlet(
                labels[rows], len(self.classes), self.nodes, self.data.alpha, random
            )
        else:
            owners = partitions.iid(len(rows), self.nodes, random)
        return [rows[own] for own in partitions.members(owners, self.nodes)], root, np.flatnonzero(held)

    def _take(self, split, rows):
        x, side = split.x[rows], self.data.pool
        if side > 1:
            x = x.reshape(len(x), 1, -1, side, x.shape[-1] // side, side).mean((3, 5), np.float32) / 255
        return Samples(x, split.labels[rows], len(self.classes), rows)

    def node_data(self, node):
        return self._take(self._source.train, self._rows[0][node])

    def node_test(self, node):
        return Samples(*self.test[node :: self.nodes], len(self.classes))

    @cached_property
    def root(self):
        return self._take(self._source.train, self._rows[1])

    @cached_property
    def test(self):
        test = self._source.test
        return (
            self._take(test, np.arange(len(test))) if test else self._take(self._source.train, self._rows[2])
        )

    def build_model(self) -> nn.Module:
        with seeded(self.seed, "model"):
            return models.build(
                self.model, self._take(self._source.train, np.arange(1)).shape, len(self.classes)
            )

    def custom_client(self, node):
        return None

    def preload(self):
        _ = self._rows
