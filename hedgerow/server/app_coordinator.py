"""The coordinator of a user's Flower app: it runs the `ServerApp` on a `RecordingGrid`."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from flwr.serverapp import Grid

from hedgerow.common.errors import HedgerowError, SettingError
from hedgerow.jobs.apps import AppFactory, server_context
from hedgerow.jobs.recording import Observer
from hedgerow.record import RunDirectory
from hedgerow.server.app_hooks import reporting_to
from hedgerow.server.recording_grid import RecordingGrid
from hedgerow.strategies import RobustStrategy
from hedgerow.strategies.defended import NotUpdatesError
from hedgerow.tasks.compute import prepare_torch


class AppCoordinator:
    """Runs the app of `factory`. It stands where a `Coordinator` does for the built-in task."""

    def __init__(self, factory: AppFactory, secret: int | str) -> None:
        self.scenario = scenario = factory.scenario
        self._app, self._secret = factory.app, secret
        self._server_app = factory.server_app()
        prepare_torch(scenario.device, scenario.threads)
        scenario.drill.mods(dict.fromkeys(scenario.attackers))  # an attack that cannot work says so now
        self._grid: RecordingGrid | None = None
        self._unused = RobustStrategy()

    @property
    def strategy(self) -> RobustStrategy:
        """What judges the replies: the app's own `RobustStrategy`, or else the Grid's."""
        return self._grid.strategy if self._grid else self._unused

    def run(self, grid: Grid, directory: RunDirectory, observers: Iterable[Observer] = ()) -> dict[str, Any]:
        """Run the app into `directory`, and return its summary. A run that fails keeps its last model."""
        recording = self._grid = RecordingGrid(grid, self._app, self._secret, directory, list(observers))
        try:
            with reporting_to(recording):
                self._server_app(recording, server_context(self._app))
            return recording.conclude()
        except NotUpdatesError as error:
            raise SettingError(
                f"the app cannot be defended: {error}. To run it with no defence, set app.defended = false"
            ) from None
        except BaseException:
            with suppress(HedgerowError):  # a full disk must not hide the first error
                recording.keep_last_model()
            raise
        finally:
            recording.is_closed = True
            recording.strategy.collector.close()
