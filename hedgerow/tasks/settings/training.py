"""The scenario's [training] section."""

from math import cos, pi
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from hedgerow.common.errors import SettingError
from hedgerow.common.options import Options, refuse_unused
from hedgerow.layout import Exchange
from hedgerow.tasks.settings.values import Fraction, Positive

OptimizerName = Literal["sgd", "adam"]


class TrainingSettings(Options):
    """What a client computes in a round, and how the server applies the aggregate."""

    exchange: Exchange = "weights"
    """What clients send: weights after local training, or the gradient of one minibatch."""
    optimizer: OptimizerName = "sgd"
    """The client's optimiser under weights, the server's under gradients."""
    learning_rate: Positive | None = None
    """The optimiser's rate. By default 0.1 for sgd and 0.001 for adam."""
    schedule: Literal["linear", "cosine", "exponential"] | None = None
    """How the rate falls from round to round. By default it is constant."""
    decay_rounds: PositiveInt | None = None
    """The rounds over which the schedule lowers the rate. It then stays level."""
    decay_to: float | None = Field(None, gt=0, lt=1)
    """The share of the rate that the schedule ends at. By default 0.01."""
    warmup_rounds: PositiveInt | None = None
    """The first rounds, over which the rate climbs in even steps to its full value."""
    momentum: Fraction = 0.0
    """The momentum of sgd."""
    weight_decay: float = Field(0.0, ge=0, le=1e9)
    """The L2 penalty that the optimiser adds to each gradient."""
    proximal_mu: Positive | None = None
    """FedProx's μ, which holds local training near the model that was sent."""
    class_weights: Literal["balanced"] | tuple[Positive, ...] | None = None
    """Each class's weight in the loss, in order, or "balanced" for the inverse of its share on each node."""
    batch_size: PositiveInt | Literal["all"] | None = None
    """Samples in a minibatch, or "all". By default 32; under weights, down to 8 on a small node."""
    local_epochs: PositiveInt = 1
    """Passes over the node's data in a round, under weights."""
    local_steps: PositiveInt | None = None
    """In place of epochs, the minibatches that every node trains on in a round, whatever its size."""
    client_momentum: Fraction = 0.0
    """Each client sends this moving average of its updates."""
    server_optimizer: OptimizerName = "sgd"
    """Applies the aggregate under weights."""
    server_learning_rate: Positive | None = None
    """The server optimiser's rate. By default 1 for sgd and 0.01 for adam."""
    server_momentum: Fraction = 0.0
    """The momentum of the server's sgd."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        weights = (self.exchange == "weights", 'exchange = "weights"')
        server = ("server_optimizer", "server_learning_rate", "server_momentum")
        refuse_unused(self, dict.fromkeys(("local_epochs", "local_steps", "proximal_mu", *server), weights))
        refuse_unused(
            self,
            {
                "local_epochs": (self.local_steps is None, "no local-steps"),
                "momentum": (self.optimizer == "sgd", 'optimizer = "sgd"'),
                "server_momentum": (self.server_optimizer == "sgd", 'server-optimizer = "sgd"'),
                **dict.fromkeys(("decay_rounds", "decay_to"), (self.schedule is not None, "a schedule")),
            },
        )
        # It does not default to `rounds`, or raising that would change the rates of rounds already run.
        if self.schedule and not self.decay_rounds:
            raise SettingError("a schedule needs decay-rounds, the rounds that it lasts", key="decay-rounds")
        return self

    @property
    def rate(self) -> float:
        """`learning_rate`, or the optimiser's default."""
        return self.learning_rate or {"sgd": 0.1, "adam": 0.001}[self.optimizer]

    def rate_in(self, server_round: int) -> float:
        """The optimiser's rate in that round, after warm-up and the schedule."""
        warmup, last = self.warmup_rounds or 1, self.decay_to or 0.01
        if server_round < warmup:
            return self.rate * server_round / warmup
        if not (self.schedule and self.decay_rounds):
            return self.rate
        done = min((server_round - warmup) / self.decay_rounds, 1)
        if self.schedule == "exponential":
            return self.rate * last**done
        left = 1 - done if self.schedule == "linear" else (1 + cos(pi * done)) / 2
        return self.rate * (last + (1 - last) * left)

    def check_classes(self, count: int | None) -> None:
        """Refuse class weights that do not fit `count` classes: 0 in a regression, None if unknown."""
        weights, key = self.class_weights, "training.class-weights"
        if weights is not None and count == 0:
            raise SettingError(
                f"{key} would have no effect: a regression has no classes", key=key, unused=True
            )
        if isinstance(weights, tuple) and count and len(weights) != count:
            raise SettingError(f"{key} has {len(weights)} weights for {count} classes", key=key)

    def batch(self, samples: int) -> int:
        """The minibatch size of a node that holds `samples`."""
        if self.batch_size is None:
            return 32 if self.exchange == "gradients" else min(max(samples // 16, 8), 32)
        return samples if self.batch_size == "all" else self.batch_size

    @property
    def server_step(self) -> tuple[OptimizerName, float, float, float]:
        """The name, rate, momentum and weight decay of the optimiser that applies the aggregate."""
        if self.exchange == "gradients":
            return self.optimizer, self.rate, self.momentum, self.weight_decay
        rate = self.server_learning_rate or {"sgd": 1.0, "adam": 0.01}[self.server_optimizer]
        return self.server_optimizer, rate, self.server_momentum, 0.0
