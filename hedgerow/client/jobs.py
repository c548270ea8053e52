"""A client's side of a job: it takes or declines each offer, and trains for the job that it took."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from flwr.app import Context, Message
from flwr.clientapp.typing import ClientAppCallable, Mod

from hedgerow.common.errors import HedgerowError
from hedgerow.federation import Kit
from hedgerow.federation.permissions import Permitted, permitted, permitted_part
from hedgerow.jobs import messages, replay
from hedgerow.jobs.apps import Factory, context_of, factory_for
from hedgerow.jobs.signing import Job
from hedgerow.monitoring.devices import Device
from hedgerow.network import flower
from hedgerow.network.grid import arrays_of, failure, restore_arrays
from hedgerow.record.resuming import difference, fixed
from hedgerow.record.tensors import read_state, write_state
from hedgerow.scenario.drill import Drill
from hedgerow.tasks.compute import prepare_torch

log = logging.getLogger(__name__)

LATEST = "latest-job.json"


class LoadError(HedgerowError):
    """A permitted job cannot be set up. The message is for the server; the cause may quote the data."""


class JobRunner:
    """Answers a server's messages, as a `ClientApp` does. It holds the data and code of one job at a time.

    `mods` wrap each job's app, and what the app keeps between rounds goes to `state_file`. `shared` builds
    the client for the kit's own job, from data that this process has loaded already.
    """

    def __init__(
        self,
        kit: Kit,
        mods: Sequence[Mod],
        device: Device,
        state_file: Path,
        shared: Factory | None = None,
    ) -> None:
        self.fatal: BaseException | None = None
        """Why the kit's own job cannot be set up, which only this machine's owner can fix."""
        self.give_up: Callable[[], None] = lambda: None
        """Is called once `fatal` is set."""
        self._kit, self._mods, self._device = kit, mods, device
        self._state_file, self._shared = state_file, shared
        self._job: Job | None = None
        self._app: Callable[[Message], Message] | None = None
        self._resources = ExitStack()

    def __call__(self, message: Message, _: Context) -> Message:
        if message.metadata.message_type == messages.OFFER:
            return messages.answer(message, self._consider(message), self._device.read())
        if self._app is None:
            return failure(message, flower.NODE_GONE, "it has not taken the job")
        return self._app(message)

    def drop(self) -> None:
        """Free the job's data, model and code."""
        held, self._job, self._app = self._app is not None, None, None
        self._resources.close()
        if held:
            gc.collect()

    def _consider(self, message: Message) -> str | None:
        """Take the job that is offered, or say why not."""
        try:
            if (job := messages.offered(message)) is None:
                self.drop()
                replay.mark_over(self._kit.folder / LATEST)
            elif job != self._job:  # the same one comes again after a reconnection
                self.drop()
                self._take(job)
        except Exception as error:
            self.drop()
            reason = (
                str(error) if isinstance(error, HedgerowError) else f"it fails with {type(error).__name__}"
            )
            cause = error.__cause__ if isinstance(error, LoadError) else error
            if not self.fatal:
                trace = None if isinstance(cause, HedgerowError) else cause
                log.error("declined the job: %s", cause, exc_info=trace)
            return reason
        return None

    def _take(self, job: Job) -> None:
        kit = self._kit
        if job.certificate:  # first, since reading its settings runs the job's extensions
            replay.take(kit.folder / LATEST, permitted_part(kit, job).serial)
        allowed = self._resources.enter_context(permitted(kit, job))
        is_own = not allowed.is_signed and not difference(allowed.scenario.table(), kit.scenario.table())
        try:
            self._app, self._job = self._load(allowed, self._shared if is_own else None), job
        except LoadError as error:
            if is_own:
                self.fatal = error.__cause__
                self.give_up()
            raise

    def _load(self, allowed: Permitted, shared: Factory | None) -> Callable[[Message], Message]:
        scenario, node, name = allowed.scenario, self._kit.node, self._kit.credentials.name
        context, attack = context_of(scenario, node), allowed.attack
        with _step("it lacks the job's data"):
            # One test set for all is on the server alone.
            scenario.data.model_copy(update={"test": False}).check_present()
            if not allowed.is_signed:
                self._kit.check_data_is_used()
        with _step("its saved state is damaged"):
            keeping = _keeping(context, self._state_file, fixed(scenario.table()) | {"node": node})
        with _step(
            "it cannot load the app" if scenario.app else "its data or the model does not fit the job"
        ):
            factory = shared or factory_for(scenario)
            drill = Drill({node: attack} if attack else {}, scenario.seed)
            app = factory.client_app({node: context}, drill, [*self._mods, keeping])
            if not shared:
                factory.release()
        with _step("its device cannot be used"):
            prepare_torch(scenario.device, scenario.threads)
        log.info("took the job%s", f" {scenario.title!r}" if scenario.title else "")
        if attack:
            log.info("drill: %s runs the attack %s", name, attack.name)
        if allowed.part.tapped:
            log.warning("drill: an omniscient attack is shown the updates of %s", name)
        return lambda message: app(message, context)


@contextmanager
def _step(fault: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise LoadError(f"{fault} ({type(error).__name__}); the node's log says more") from error


def _keeping(context: Context, state_file: Path, origin: dict[str, Any]) -> Mod:
    """Fill `context` from `state_file`, and return the mod that keeps the file up to date."""
    state, found = read_state(state_file)
    if found and (key := difference(found, origin)):
        log.warning("%s is of a run with another %s, so this node starts afresh", state_file, key)
    else:
        restore_arrays(context, state)

    def mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        reply = call_next(message, context)
        if context.state:
            write_state(state_file, arrays_of(context), origin)
        return reply

    return mod
