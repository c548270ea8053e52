"""What a peer does with its own data: train on it, and try models on it."""

import logging
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from flwr.client import NumPyClient

from hedgerow.common import seeds
from hedgerow.common.errors import HedgerowError
from hedgerow.common.names import node_name
from hedgerow.common.states import State, nest, part
from hedgerow.jobs.clients import ClientFactory
from hedgerow.jobs.optimizer import server_optimizer
from hedgerow.layout import Array, TrainRequest
from hedgerow.network.arrays import pack, unpack
from hedgerow.network.grid import arrays_of, node_context, restore_arrays
from hedgerow.peers.store import PublishedModel
from hedgerow.strategies.optimizers import Optimizer
from hedgerow.strategies.screening import Screen
from hedgerow.tasks.models import buffer_names
from hedgerow.tasks.samples import Samples
from hedgerow.tasks.training.torch_client import TorchClient
from hedgerow.tasks.training.wrapper import ClientWrapper

log = logging.getLogger(__name__)

TRIAL_SAMPLES = 512


class Learner:
    """The client of the peer `node`, with the state that it keeps between rounds."""

    def __init__(self, factory: ClientFactory, node: int) -> None:
        scenario = factory.scenario
        self._factory, self._node = factory, node
        self.has_diverged = False
        self.buffers = buffer_names(factory.model)
        self._context = node_context(node, scenario.federation.nodes)
        self.client = factory.client(self._context)
        self._is_custom = factory.task.custom_client(node) is not None
        gradients = scenario.training.exchange == "gradients"
        self._stepping = (
            OptimizingClient(self.client, server_optimizer(scenario.training)) if gradients else None
        )
        self._honest = self._stepping or self.client
        self._attack = scenario.attackers.get(node)
        self._poisoner = scenario.drill.wrap(self._honest, node)

    def train(self, model: ArrayRecord, number: int) -> PublishedModel:
        """An attacker also trains honestly, and so stays as close to its victims as an honest node would."""
        self._round, screen = number, Screen(model, [self._node], buffers=self.buffers)
        config = dict(screen.instructions(ConfigRecord(), number))
        if self._stepping:
            self._stepping.optimizer = server_optimizer(self._factory.scenario.training, number)
        poison = None
        if self._attack and self._poisoner and self._attack.active(number):
            poison = _fit(self._poisoner, screen, config)
        honest: Any = _fit(self._honest, screen, config)
        fault = screen.admit(self._node, honest["arrays"])
        self.has_diverged = fault is not None
        if fault:
            name = node_name(self._node)
            if fault.kind != "non-finite":
                raise HedgerowError(
                    f"{name}'s own client returned what does not fit the model: {fault.detail}"
                )
            log.warning("%s drops its training of round %d, which diverged: %s", name, number, fault.detail)
            honest["arrays"] = model
        return PublishedModel(
            honest, poison, self._attack.victims if self._attack and self._poisoner else None
        )

    def loss(self, arrays: list[Array]) -> float:
        """A model's loss on a fixed sample of the peer's training data."""
        judge, unit = self._judge
        return float(judge.evaluate(_safe_to_pass(judge, arrays), {"server-round": self._round})[0]) / unit

    def scores(self, model: ArrayRecord, number: int) -> dict[str, float]:
        """The client's own figures for `model`, if it gives any."""
        loss, examples, metrics = self.client.evaluate(
            _safe_to_pass(self.client, unpack(model)), {"server-round": number}
        )
        figures: Any = {"loss": loss, **metrics} if examples else {}
        return {key: float(value) for key, value in figures.items() if isinstance(value, Real)}

    def state(self) -> State:
        return nest(client=arrays_of(self._context), optimizer=self._stepping.after if self._stepping else {})

    def restore(self, state: State) -> None:
        restore_arrays(self._context, part(state, "client"))
        if self._stepping:
            self._stepping.after = part(state, "optimizer")

    @cached_property
    def _judge(self) -> tuple[NumPyClient, float]:
        """What measures the loss, and its unit: for a regression, the variance of the targets."""
        if self._is_custom:
            return self.client, 1.0
        data = self.client.dataset  # type: ignore[attr-defined]
        rows = seeds.generator(self._factory.scenario.seed, "trial", self._node).permutation(len(data))
        x, y = data[rows[:TRIAL_SAMPLES]]
        variance = float(np.asarray(y).var()) if self._factory.scenario.data.regression else 0
        return self._factory.trainer(self._node, Samples(x, y, data.num_classes)), variance or 1.0


class OptimizingClient(ClientWrapper):
    """Applies a client's gradient with `optimizer`, as a server would. A repeated round starts afresh."""

    def __init__(self, client: NumPyClient, optimizer: Optimizer) -> None:
        super().__init__(client)
        self.optimizer = optimizer
        self.after: State = {}
        self._before: State = {}
        self._round = 0

    def fit(self, parameters: list[Array], config: dict[str, Any]) -> tuple[list[Array], int, dict[str, Any]]:
        request, asked = TrainRequest.of(parameters, config), config | {"exchange": "gradients"}
        if request.round != self._round:
            self._round, self._before = request.round, self.after
        arrays, examples, metrics = self.client.fit(_safe_to_pass(self.client, parameters), asked)
        gradient, weights = map(request.layout.flatten, (arrays, parameters))
        step, self.after = self.optimizer.step(gradient, weights, self._before)
        return request.layout.unflatten(np.subtract(weights, step, out=weights), arrays), examples, metrics


def _safe_to_pass(client: NumPyClient, arrays: list[Array]) -> list[Array]:
    """Copies, unless the client is known only to read what it is given."""
    return arrays if type(client) in (TorchClient, OptimizingClient) else [array.copy() for array in arrays]


def _fit(client: NumPyClient, screen: Screen, config: dict[str, Any]) -> RecordDict:
    arrays, examples, metrics = client.fit(_safe_to_pass(client, screen.sent), dict(config))
    arrays = TrainRequest(screen.sent, screen.layout, screen.exchange, 0).completed(arrays)
    names = screen.names if len(arrays) == len(screen.names) else map(str, range(len(arrays)))
    figures = {"num-examples": int(examples), "loss": float(metrics.get("loss", "nan"))}
    return RecordDict({"arrays": pack(names, arrays), "metrics": MetricRecord({**figures})})
