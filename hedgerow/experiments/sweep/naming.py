"""The name of a run's directory. A sweep reuses the run that bears it, so it must say what was run."""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from glob import escape, glob
from hashlib import blake2b
from pathlib import Path

from hedgerow.common.errors import SettingError
from hedgerow.common.files import sha256_of
from hedgerow.common.paths import expanded
from hedgerow.jobs.code import app_files
from hedgerow.scenario import Scenario
from hedgerow.tasks.settings import NODE, is_function

INCIDENTAL = ("title", "description", "network", "monitoring", "rollback-megabytes")
DECISIVE_NETWORK = {"bits", "deadline", "quorum", "wait_for"}
"""The keys of [network] that can change a result."""


class Namer:
    """Reads each of the user's files once, however many scenarios use it."""

    def __init__(self) -> None:
        self._contents, self._imported = cache(_contents), cache(_imported)

    def __call__(self, scenario: Scenario) -> str:
        """A digest of the settings that decide a result, and of the user's own data and code."""
        table = {key: value for key, value in scenario.table().items() if key not in INCIDENTAL}
        if network := scenario.network.model_dump(include=DECISIVE_NETWORK, exclude_defaults=True):
            table["network"] = network
        code = list(_own_code(scenario))
        paths = [str(file) for file, _ in code] + list(_own_data(scenario))
        paths += sorted({str(found) for each in code for found in self._imported(*each)}.difference(paths))
        text = json.dumps(table, sort_keys=True) + "".join(map(self._contents, paths))
        return blake2b(text.encode(), digest_size=8).hexdigest()


def _own_code(scenario: Scenario) -> Iterator[tuple[Path, Path]]:
    """Each file that the scenario may name as code, with the folder that its imports start at."""
    yield from ((file, file.parent) for file in map(expanded, scenario.extensions or ()))
    if app := scenario.app:
        yield from ((file, app.folder) for file in app_files(app.folder))
    for name, home in scenario.functions.values():
        folder = expanded(home or "")
        yield from ((file, folder) for file in _files_of(name.partition(":")[0].split("."), folder))


def _own_data(scenario: Scenario) -> Iterator[str]:
    data = scenario.data
    for name in (not data.named and data.name, data.test, scenario.model.weights):
        if isinstance(name, str) and not is_function(name):
            yield name


def _files_of(module: list[str], folder: Path) -> tuple[Path, Path]:
    """The two files that the parts of a module's name can mean."""
    path = folder.joinpath(*module)
    return Path(f"{path}.py"), path / "__init__.py"


def _imported(file: Path, folder: Path) -> set[Path]:
    """The files that `file` imports from `folder`, directly or through others."""
    found: set[Path] = set()
    waiting = [file]
    for importer in waiting:
        for start, module in _imports(importer, folder):
            for depth in range(1, len(module) + 1):  # each package on the way is run too
                new = set(filter(Path.is_file, _files_of(module[:depth], start))) - found
                found |= new
                waiting += new
    return found


def _imports(file: Path, folder: Path) -> Iterator[tuple[Path, list[str]]]:
    """The names in the import statements of `file`, each with the folder that it starts at."""
    with suppress(OSError, SyntaxError, ValueError, IndexError):  # its run will report a broken file
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((folder, each.name.split(".")) for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                start = file.parents[node.level - 1] if node.level else folder
                package = node.module.split(".") if node.module else []
                yield from ((start, [*package, each.name]) for each in node.names)


def _contents(name: str) -> str:
    """A digest of each file at or under the path `name`, bar hidden ones. {node} stands for any node."""
    pattern = escape(str(expanded(name))).replace(NODE, "[0-9]*")
    digests = []
    try:
        for top in map(Path, sorted(glob(pattern))):  # noqa: PTH207 (the pattern is absolute)
            for file in filter(Path.is_file, [top, *sorted(top.rglob("[!.]*"))]):
                digests.append(f"{file.relative_to(top)} {sha256_of(file)}")
    except OSError as error:
        raise SettingError(f"cannot read {error.filename}: {error.strerror}") from None
    return blake2b(json.dumps(digests).encode()).hexdigest()
