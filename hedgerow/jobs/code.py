"""The user's files that a scenario names: collecting them, and unloading their code after a job."""

import os
import sys
from collections.abc import Iterator
from importlib import invalidate_caches
from pathlib import Path

from hedgerow.common.errors import SettingError
from hedgerow.common.files import write_atomically
from hedgerow.common.paths import expanded
from hedgerow.record.reading import MODEL
from hedgerow.scenario import Scenario
from hedgerow.scenario.app import PYPROJECT
from hedgerow.tasks.functions import source_files

Files = dict[str, bytes]
"""Source files, by their paths within a folder."""

APP = "flower-app"
"""The folder of a kit or a job that holds its Flower app. No module can have this name."""
SETTINGS = (".toml", ".json", ".yaml", ".yml")
"""What an app's files may be, beside Python."""
_NOT_SOURCE = ("ca.crt", "summary.json", "pyvenv.cfg", "conda-meta")


def files_of(scenario: Scenario) -> Files:
    """The contents of its `sources_of`."""
    return {path: source.read_bytes() for path, source in sources_of(scenario).items()}


def sources_of(scenario: Scenario) -> dict[str, Path]:
    """Its app, its extensions, and each module or package beside it that it names as `module:function`."""
    files: dict[str, Path] = {}
    for name, home in scenario.functions.values():
        files |= source_files(name, home)
    if scenario.app:
        folder = scenario.app.folder
        files |= {f"{APP}/{file.relative_to(folder).as_posix()}": file for file in app_files(folder)}
    return files | {file.name: file for file in map(expanded, scenario.extensions or ())}


def app_files(folder: Path) -> Iterator[Path]:
    """An app's pyproject.toml, its Python files, and the settings within its packages.

    Data must not travel, nor must kits, runs or a virtual environment that were made in the app's folder.
    """
    yield folder / PYPROJECT
    for parent, children, names in os.walk(folder):
        here = Path(parent)
        children[:] = sorted(
            name
            for name in children
            if not name.startswith(".") and not any((here / name / mark).exists() for mark in _NOT_SOURCE)
        )
        suffixes = (".py", *SETTINGS) if "__init__.py" in names and here != folder else (".py",)
        yield from (
            here / name for name in sorted(names) if name.endswith(suffixes) and not name.startswith(".")
        )


def weights_of(scenario: Scenario) -> Path | None:
    """The file of its starting weights, if it has any."""
    path = expanded(scenario.model.weights) if scenario.model.weights else None
    if path and not (path := path / MODEL if path.is_dir() else path).is_file():
        raise SettingError(f"model.weights: there is no file {path}")
    return path


def write_files(files: Files, folder: Path) -> None:
    for path, source in files.items():
        write_atomically(folder / path, source)


def holds(folder: Path, function: str) -> bool:
    """Whether the module of `function`, a `module:function`, is a file in `folder`."""
    module = folder.joinpath(*function.split(":")[0].split("."))
    return module.with_suffix(".py").is_file() or (module / "__init__.py").is_file()


def unload(folder: Path) -> None:
    """Forget the modules imported from `folder`, so that the next job's may have the same names."""
    where = folder.absolute()
    if (where / APP).is_dir():
        unload(where / APP)
    tops = {entry.stem for entry in where.iterdir()}
    loaded = sys.modules.copy()  # another thread may import or unload meanwhile
    # Children first, since a namespace package finds its `__path__` through its parent.
    for name in sorted((name for name in loaded if name.split(".")[0] in tops), reverse=True):
        places = (getattr(loaded[name], "__file__", None) or "", *getattr(loaded[name], "__path__", ()))
        if any(Path(place).is_relative_to(where) for place in places):
            sys.modules.pop(name, None)
    sys.path[:] = [entry for entry in sys.path if entry != str(where)]
    sys.path_importer_cache.pop(str(where), None)
    invalidate_caches()
