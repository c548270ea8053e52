"""The user's own code, named as `module:function`."""

import inspect
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from hedgerow.common.errors import SettingError
from hedgerow.common.paths import expanded
from hedgerow.tasks.settings import is_function


def module_in(folder: Path, name: str) -> ModuleType:
    """The module `name`, looked for in `folder` and then wherever Python looks."""
    where = str(folder.absolute())
    if where not in sys.path:
        sys.path.insert(0, where)  # and there it stays: the module may import its neighbours later
    try:
        return import_module(name)
    except (ImportError, SyntaxError) as error:
        raise SettingError(f"cannot import {name} from {where} or the installed packages: {error}") from error


def source_files(name: object, home: str | None) -> dict[str, Path]:
    """If `name` is a module:function whose module or package is in `home`, its files by their paths there."""
    if not (isinstance(name, str) and home and is_function(name)):
        return {}
    top = expanded(home) / name.split(":")[0].split(".")[0]
    sources = filter(Path.is_file, (top.with_suffix(".py"), *top.rglob("*.py")))
    return {source.relative_to(top.parent).as_posix(): source for source in sources}


class Function:
    """The callable that `name` names, looked for in `folder` and then wherever Python looks."""

    def __init__(self, name: str, folder: str | None) -> None:
        self.name = name
        module, attribute = name.split(":")
        found = module_in(expanded(folder or ""), module)
        if not callable(getattr(found, attribute, None)):
            raise SettingError(f"{getattr(found, '__file__', module)} has no function {attribute!r}")
        self._call: Callable[..., Any] = getattr(found, attribute)
        self._signature = inspect.signature(self._call)

    def positionally(self, *arguments: Any) -> Any:
        """Call it with `arguments` in order, whatever it names them."""
        return self._call(*arguments)

    def takes(self, parameter: str) -> bool:
        return parameter in self._signature.parameters

    def __call__(self, **offered: Any) -> Any:
        """Call it with those of the `offered` arguments that it asks for by name."""
        arguments = {key: value for key, value in offered.items() if self.takes(key)}
        try:
            self._signature.bind(**arguments)
        except TypeError as error:
            raise SettingError(f"{self.name}: {error}; it may ask for {', '.join(offered)}") from None
        return self._call(**arguments)
