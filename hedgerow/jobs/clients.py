"""The client factory, which builds the clients that a scenario describes."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from flwr.app import Context
from flwr.client import NumPyClient
from flwr.clientapp.typing import ClientAppCallable, Mod

from hedgerow.common.errors import SettingError
from hedgerow.common.options import blaming
from hedgerow.jobs.code import weights_of
from hedgerow.jobs.numpy_clients import client_app
from hedgerow.layout import Array
from hedgerow.record.tensors import read_tensors
from hedgerow.scenario import Scenario
from hedgerow.scenario.drill import Drill
from hedgerow.tasks.functions import Function
from hedgerow.tasks.training.momentum import Momentum
from hedgerow.tasks.training.wrapper import WithoutTargetScale

if TYPE_CHECKING:
    from torch import nn

    from hedgerow.tasks.evaluation import OwnScoring
    from hedgerow.tasks.samples import Samples


class ClientFactory:
    """Builds any node's client. Those built here share one copy of the data and one module."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.task = scenario.task()
        self.has_users_clients = False
        """Whether any client built so far is a user's own, which may keep state of any kind."""

    @cached_property
    def model(self) -> "nn.Module":
        if self.scenario.federation.has_peers and self.task.lacks_model:
            raise SettingError(
                "model.name: peers must all start from one model, so name it", key="model.name"
            )
        if self.scenario.training.class_weights:
            self.scenario.training.check_classes(len(self.task.classes) or None)
        return self.task.build_model()

    @cached_property
    def scoring(self) -> "OwnScoring":
        """The user's own loss and metrics, if the scenario names any."""
        from hedgerow.tasks.evaluation import OwnScoring

        model = self.scenario.model
        named = (name and Function(name, model.code).positionally for name in (model.loss, model.metrics))
        return OwnScoring(*(function or None for function in named))

    @property
    def buffers(self) -> list[str]:
        """The names of the model's arrays that are not trained, as far as this machine knows them."""
        from hedgerow.tasks.models import buffer_names

        return [] if self.task.lacks_model else buffer_names(self.model)

    @property
    def unmeasured(self) -> dict[str, Array]:
        """The buffers that have a node measure the scale of its inputs afresh, for a model of its own."""
        from hedgerow.tasks.models.scaling import unmeasured

        return {} if self.task.lacks_model else unmeasured(self.model)

    def first_arrays(self) -> dict[str, Array]:
        """The model that a run starts from. It is empty if only the nodes know it.

        Only this opens `model.weights`, so a client never does.
        """
        from hedgerow.tasks.models import arrays_of, load_weights

        weights = weights_of(self.scenario)
        if self.task.lacks_model:
            return numbered(read_tensors(weights)) if weights else {}
        model = self.model
        if weights:
            with blaming("model.weights"):
                load_weights(model, weights)
        return arrays_of(model)

    def preload(self) -> None:
        """Load what the nodes' processes can share, before they are forked."""
        self.task.preload()

    def release(self) -> None:
        """Free the data that the clients built so far do not use."""
        self.task.release()

    def client_app(
        self, contexts: Mapping[int, Context], drill: Drill, mods: Sequence[Mod] = ()
    ) -> ClientAppCallable:
        """The built-in task as a `ClientApp`, for the nodes whose `contexts` are given."""
        clients = {node: self.client(context) for node, context in contexts.items()}
        return client_app(lambda context: clients[context.node_id], [*mods, *drill.mods(clients)])

    def client(self, context: Context) -> NumPyClient:
        node, scenario = context.node_id, self.scenario
        client = self.task.custom_client(node)
        self.has_users_clients |= client is not None
        if client is None:
            test = None if scenario.evaluation.by == "server" else self.task.node_test(node)
            client = self.trainer(node, self.task.node_data(node), test or ())
        elif scenario.data.regression and self.task.states_model:
            client = WithoutTargetScale(client)
        if beta := scenario.training.client_momentum:
            client = Momentum(client, beta, context.state)
        return client

    def trainer(self, node: int, data: "Samples", test: "Samples | tuple[()] | None" = None) -> NumPyClient:
        from hedgerow.tasks.training.torch_client import TorchClient

        scenario = self.scenario
        return TorchClient(
            self.model,
            data,
            scenario.training,
            seed=scenario.seed,
            node=node,
            device=scenario.device,
            test=test,
            regression=scenario.data.regression,
            scoring=self.scoring,
            harm=scenario.drill.harm if test else None,
        )


def numbered(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The saved arrays of a whole client's model, which are named by their places in its list, in order."""
    names = list(map(str, range(len(arrays))))
    if set(names) != set(arrays):
        raise SettingError("with no [model], saved weights must be named 0, 1, 2, ... in the clients' order")
    return {name: arrays[name] for name in names}
