"""Look-up by name, so that a new rule or attack is one new file."""

import pkgutil
from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib import import_module
from typing import Any, Generic, TypeVar

from hedgerow.errors import SettingError
from hedgerow.options import Options, unknown

T = TypeVar("T", bound=Options)


class Registry(Mapping[str, type[T]], Generic[T]):
    """Every subclass of `base` that sets its own `name`: those in `package`, and any that a user defines."""

    def __init__(self, kind: str, base: type[T], package: str) -> None:
        self.kind = kind
        self._base = base
        self._package = package

    def make(self, name: str, /, **options: Any) -> T:
        """An instance by name. An unknown name or option raises a `SettingError`."""
        return self.find(name).parse(options)

    def find(self, name: object) -> type[T]:
        classes = self._classes()
        if not isinstance(name, str) or name not in classes:
            raise unknown(self.kind, name, classes)
        homes = {member.__module__ for member in self._members() if vars(member)["name"] == name}
        if len(homes) > 1:
            raise SettingError(f"{' and '.join(sorted(homes))} each define {name}; rename your {self.kind}")
        return classes[name]

    def __getitem__(self, name: str) -> type[T]:
        return self._classes()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._classes()))

    def __len__(self) -> int:
        return len(self._classes())

    @cached_property
    def _root(self) -> type[T]:
        for module in pkgutil.iter_modules(import_module(self._package).__path__):
            import_module(f"{self._package}.{module.name}")
        return self._base

    def _members(self) -> list[type[T]]:
        family = [self._root]
        for member in family:
            family.extend(member.__subclasses__())
        return [member for member in family if "name" in vars(member)]

    def _classes(self) -> dict[str, type[T]]:
        return {vars(member)["name"]: member for member in self._members()}
