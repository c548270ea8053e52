"""The client that plants a backdoor. Import it on first use."""

from collections.abc import Sequence
from functools import reduce

from flwr.client import NumPyClient

from hedgerow.attacks.backdoors.constraints import Constraint, avoiding, critical_arrays, within_norm
from hedgerow.attacks.backdoors.decoys import with_decoys
from hedgerow.attacks.backdoors.definition import BackdoorDefinition
from hedgerow.attacks.clients import Fit, FitConfig, PoisonedClient, replaced
from hedgerow.attacks.datasets import read
from hedgerow.attacks.local_model import LocalModel, innermost
from hedgerow.common import seeds
from hedgerow.layout import Array, TrainRequest

TRIAL_SAMPLES = 256


class BackdoorClient(PoisonedClient):
    """Tunes the trigger, trains on poisoned data under the constraints, picks the layers, and boosts."""

    attack: BackdoorDefinition

    def __init__(self, client: NumPyClient, attack: BackdoorDefinition, node: int, seed: int) -> None:
        super().__init__(client, attack, attack.poisoned_copy, node, seed)
        if attack.layers or attack.needs_model:
            self._model = LocalModel(client, attack.name)
            self._clean = read(self.client.dataset, None)

    def malicious_fit(self, parameters: list[Array], config: FitConfig) -> Fit:
        attack = self.attack
        if attack.boost == 1 and not attack.changes_training:
            return super().malicious_fit(parameters, config)
        if attack.needs_model:
            attack = attack.tuned(self._model.holding(parameters), self._clean)
            self._poisoned = attack.poisoned_copy(self.client.dataset, node=self.node, seed=self.seed)
        request = TrainRequest.of(parameters, config)
        if attack.needs_honest_update:
            honest, examples, metrics = self.train(parameters, config)
            arrays = self._constrained(attack, request, config, request.completed(honest))
            if attack.decoys:
                arrays = self._among_decoys(request, request.update(request.completed(honest)), arrays)
        else:
            arrays, examples, metrics = self._train_poisoned(request, parameters, config)
        if attack.boost != 1:
            arrays = request.reply(float(attack.boost) * request.update(arrays), arrays)
        return arrays, examples, metrics

    def _constrained(
        self, attack: BackdoorDefinition, request: TrainRequest, config: FitConfig, honest: list[Array]
    ) -> list[Array]:
        """The poisoned reply, under constraints that come from the `honest` one."""
        clean, sent = request.update(honest), list(request.arrays)
        masks = [avoiding(clean, attack.avoid)] if attack.avoid else []
        limits = [within_norm(clean, attack.max_norm)] if attack.max_norm else []
        constraints = masks + limits
        if not attack.layers:
            return self._train_poisoned(request, sent, config, constraints)[0]

        # Layers are compared between two models, so where gradients are sent, weights are trained for that.
        start, as_weights = (
            honest if request.exchange == "weights" else sent,
            config | {"exchange": "weights"},
        )
        poisoned = self._train_poisoned(TrainRequest.of(sent, as_weights), start, as_weights, constraints)[0]
        (probe,) = attack.probes(self._clean).values()
        x, y = probe[:TRIAL_SAMPLES]
        spans = request.layout.spans
        chosen = critical_arrays(
            start, poisoned, list(spans), lambda arrays: self._model.accuracy(arrays, x, y), attack.layers
        )
        if request.exchange == "gradients":
            poisoned = self._train_poisoned(request, sent, config, constraints)[0]
        update, poison = clean.copy(), request.update(poisoned)
        for index in chosen:
            update[spans[index]] = poison[spans[index]]
        return request.reply(_projected(update, limits), honest)

    def _among_decoys(self, request: TrainRequest, honest: Array, arrays: list[Array]) -> list[Array]:
        attack, rng = self.attack, seeds.generator(self.seed, "decoys", self.node, request.round)
        update = with_decoys(
            request.update(arrays), honest, request.layout.trained_shapes, attack.decoys, rng
        )
        return request.reply(
            within_norm(honest, attack.max_norm)(update) if attack.max_norm else update, arrays
        )

    def _train_poisoned(
        self,
        request: TrainRequest,
        start: list[Array],
        config: FitConfig,
        constraints: Sequence[Constraint] = (),
    ) -> Fit:
        """Train from `start`. Constraints apply after each pass, and after each step if the client allows."""

        def project(arrays: list[Array]) -> list[Array]:
            if not constraints:
                return request.completed(arrays)
            return request.reply(_projected(request.update(arrays), constraints), arrays)

        trainer = innermost(self.client)
        by_step = {"project": project} if constraints and hasattr(trainer, "project") else {}
        with replaced(self.client, dataset=self._poisoned), replaced(trainer, **by_step):
            arrays, examples, metrics = self.train(start, config)
            for _ in range(self.attack.passes - 1 if request.exchange == "weights" else 0):
                arrays = self.train(project(arrays), config)[0]
        return project(arrays), examples, metrics


def _projected(update: Array, constraints: Sequence[Constraint]) -> Array:
    return reduce(lambda allowed, constraint: constraint(allowed), constraints, update)
