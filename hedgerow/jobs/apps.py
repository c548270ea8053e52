"""A user's Flower app as a job: loading its two halves, and the `Context` that each is given."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable, Mod
from flwr.serverapp import ServerApp

from hedgerow.common.errors import SettingError
from hedgerow.jobs.clients import ClientFactory
from hedgerow.network import flower
from hedgerow.network.grid import node_context
from hedgerow.network.message_types import is_training
from hedgerow.scenario import Scenario
from hedgerow.scenario.app import App, Project
from hedgerow.scenario.drill import Drill
from hedgerow.tasks.functions import module_in
from hedgerow.tasks.settings import NODE


class AppFactory:
    """Loads the halves of a user's `app`. It stands where a `ClientFactory` does for the built-in task."""

    def __init__(self, scenario: Scenario, app: App) -> None:
        self.scenario, self.app = scenario, app

    def preload(self) -> None:
        """Load what the nodes' processes can share, before they are forked."""
        _component(self.app, "clientapp", ClientApp)

    def release(self) -> None:
        """An app holds its own data, so there is none to free."""

    def client_app(
        self, contexts: Mapping[int, Context], drill: Drill, mods: Sequence[Mod] = ()
    ) -> ClientAppCallable:
        """The app's `ClientApp` for the nodes of `contexts`, inside `mods` and the `drill`."""
        outer = [*mods, _forgetting_earlier_runs(contexts), *drill.mods(dict.fromkeys(contexts))]
        app = _component(self.app, "clientapp", ClientApp)
        return reduce(lambda call_next, mod: partial(_call, mod, call_next), reversed(outer), app)

    def server_app(self) -> ServerApp:
        """The app's `ServerApp`."""
        return _component(self.app, "serverapp", ServerApp)


Factory = ClientFactory | AppFactory


def factory_for(scenario: Scenario) -> Factory:
    """What makes the Flower app of `scenario`: the user's own, or the built-in task."""
    return AppFactory(scenario, scenario.app) if scenario.app else ClientFactory(scenario)


def server_context(app: App) -> Context:
    """The `Context` of the app's `ServerApp`."""
    return Context(flower.current_run().run_id, flower.SUPERLINK_NODE_ID, {}, RecordDict(), dict(app.config))


def context_of(scenario: Scenario, node: int) -> Context:
    """A node's `Context`: the job's run config, and the node's own config."""
    own = {
        key: value.replace(NODE, str(node)) if isinstance(value, str) else value
        for key, value in (scenario.node_config or {}).items()
    }
    run_config = scenario.app.config if scenario.app else None
    return node_context(node, scenario.federation.nodes, run_config=run_config, node_config=own)


def _forgetting_earlier_runs(contexts: Mapping[int, Context]) -> Mod:
    """A mod that empties the state which a node has from another run, when it is asked to train round 1."""
    stale = {node for node, context in contexts.items() if context.state}

    def mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        if is_training(message):
            if message.metadata.group_id != "1":
                stale.add(context.node_id)
            elif context.node_id in stale:
                stale.remove(context.node_id)
                context.state = RecordDict()
        return call_next(message, context)

    return mod


def _call(mod: Mod, call_next: ClientAppCallable, message: Message, context: Context) -> Message:
    return mod(message, context, call_next)


def _component(app: App, key: str, kind: type) -> Any:
    reference = Project.read(app.folder).components[key]
    module, _, attributes = reference.partition(":")
    found: Any = module_in(app.folder, module)
    for name in attributes.split("."):
        found = getattr(found, name, None)
    if not isinstance(found, kind):
        raise SettingError(f"app: {reference}, the {key} in {app.folder}, is not a {kind.__name__}")
    return found
