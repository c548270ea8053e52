"""What a request may reach on this machine. Only the command line widens it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hedgerow.common.errors import SettingError
from hedgerow.common.paths import anchor
from hedgerow.scenario import Scenario
from hedgerow.tasks.settings import NODE, DataSettings, is_function

DEFAULT_ROOT: str = DataSettings.model_fields["root"].default


def is_within(path: Path, folders: Sequence[Path]) -> bool:
    """Whether `path`, and everything that a symbolic link under it leads to, lies in one of `folders`."""
    homes = [folder.expanduser().resolve() for folder in folders]
    waiting, seen = [path], set()
    try:
        while waiting:
            real = waiting.pop().expanduser().resolve()
            if not any(map(real.is_relative_to, homes)):
                return False
            if real not in seen and real.is_dir():
                seen.add(real)
                waiting += map(Path, _links_under(real))
    except (OSError, RuntimeError, ValueError):  # a loop of links, an unknown ~user, a null byte
        return False
    return True


def _links_under(folder: Path | os.DirEntry[str]) -> Iterator[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                yield entry
            elif entry.is_dir():
                yield from _links_under(entry)


@dataclass(frozen=True)
class Permissions:
    runs: Path
    data: tuple[Path, ...] = ()
    """The other folders from which a scenario may read."""
    root: str = DEFAULT_ROOT
    """The folder of the named data sets."""
    code: bool = False
    """Whether a scenario may name a module:function, or extensions."""

    def admit(self, scenario: Scenario) -> Scenario:
        """`scenario` with its paths made absolute, or a `SettingError` that names the flag that it needs."""
        for key, name in _functions(scenario):
            if not self.code:
                raise SettingError(
                    f"{key}: {name} is code; start the console with --allow-code to run it", key=key
                )
        if scenario.data.named and scenario.data.root == DEFAULT_ROOT:
            scenario = scenario.located(self.root)
        scenario = scenario.anchored(Path.cwd())
        if app := scenario.app:
            app = app.model_copy(update={"path": anchor(app.path, Path.cwd())})
            scenario = scenario.model_copy(update={"app": app})
        for key, path in self._paths(scenario):
            if not is_within(Path(path), (self.runs, *self.data)):
                raise SettingError(
                    f"{key}: {path} leads outside the runs folder;"
                    " start the console with --allow-data FOLDER",
                    key=key,
                )
        return scenario

    def _paths(self, scenario: Scenario) -> Iterator[tuple[str, str]]:
        data = scenario.data
        if Path(data.root) not in (Path(DEFAULT_ROOT), Path(self.root)):
            yield "data.root", data.root
        for key, name in (("data.name", not data.named and data.name), ("data.test", data.test)):
            if isinstance(name, str) and not is_function(name):
                for node in range(scenario.federation.nodes if NODE in name else 1):
                    yield key, name.replace(NODE, str(node))
        if scenario.model.weights:
            yield "model.weights", scenario.model.weights
        for key, folder in (("data.code", data.code), ("model.code", scenario.model.code)):
            if folder and Path(folder) != Path.cwd():
                yield key, folder


def _functions(scenario: Scenario) -> Iterator[tuple[str, str]]:
    yield from ((key, name) for key, (name, _) in scenario.functions.items())
    if scenario.app:
        yield "app.path", scenario.app.path
    yield from (("extensions", file) for file in scenario.extensions or ())
    # Any option with a colon counts, so that a new rule or attack which imports one is guarded already.
    chosen = {"defence": scenario.defence, **{f"attack.{i}": each for i, each in enumerate(scenario.attack)}}
    for section, options in chosen.items():
        for key, value in options.table().items():
            if isinstance(value, str) and ":" in value:
                yield f"{section}.{key}", value
