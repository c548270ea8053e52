"""The base of everything that a user configures: rules, attacks and the scenario's sections."""

import ast
import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from itertools import pairwise
from textwrap import dedent, shorten
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator

from hedgerow.errors import SettingError

MOST_FAULTS = 10


def kebab(name: str) -> str:
    return name.replace("_", "-")


def unknown(kind: str, name: object, valid: Iterable[str]) -> SettingError:
    """The error for a name that is not among `valid`, suggesting the nearest that is."""
    choices = sorted(valid)
    nearest = get_close_matches(kebab(str(name)).lower(), choices, n=1, cutoff=0.5)
    listed = shorten(", ".join(choices), 600, placeholder=" ...") or "none"
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {listed}"
    return SettingError(f"unknown {kind} {name!r:.80}; {hint}")


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Put `place`, a key or a file, before each line of a `SettingError`."""
    try:
        yield
    except SettingError as error:
        raise SettingError("\n".join(f"{place}: {line}" for line in str(error).splitlines())) from None


def _describe_fields(schema: dict[str, Any], kind: type[BaseModel]) -> None:
    """Pydantic's `use_attribute_docstrings` does this as each class is defined, which slows every command."""
    for owner in kind.__mro__[: kind.__mro__.index(Options)]:
        with suppress(OSError, TypeError):  # a class typed at a prompt has no source
            (definition,) = ast.parse(dedent(inspect.getsource(owner))).body
            for statements in pairwise(ast.iter_child_nodes(definition)):
                match statements:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        field = schema["properties"].get(kebab(name), {})
                        field.setdefault("description", inspect.cleandoc(text))


class Options(BaseModel):
    """Typed, immutable options: `learning_rate` in Python, `learning-rate` in a file.

    The docstring under a field is its description in the JSON schema. A wrong option raises a
    `SettingError` that names it.
    """

    model_config = ConfigDict(
        alias_generator=kebab,
        allow_inf_nan=False,
        defer_build=True,
        extra="forbid",
        frozen=True,
        json_schema_extra=_describe_fields,
        serialize_by_alias=True,
        validate_by_name=True,
    )

    def __init__(self, /, **options: Any) -> None:
        with _in_plain_words():
            super().__init__(**options)

    # Or pydantic would build nested sections through it, and lose the keys' places.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @model_validator(mode="before")
    @classmethod
    def _refuse_slips(cls, table: Any, info: ValidationInfo) -> Any:
        if isinstance(table, Mapping):
            fields = {kebab(name): field for name, field in cls.model_fields.items()}
            for key, value in table.items():
                if (field := fields.get(kebab(str(key)))) is None:
                    # A table that names a rule or an attack has that key beside the options.
                    raise unknown("key", key, [*fields, *(info.context or {}).values()])
                if key != kebab(key) and kebab(key) in table:
                    raise SettingError(f"{kebab(key)} is given twice, once as {key}")
                if isinstance(value, bool) and bool not in (field.annotation, *get_args(field.annotation)):
                    raise SettingError(f"{key} is not a switch, so it cannot be {str(value).lower()}")
        return table

    @classmethod
    def parse(cls, table: Mapping[str, Any]) -> Self:
        """Validate `table`, or raise a `SettingError` that names each key at fault."""
        with _in_plain_words():
            return cls.model_validate(table)

    def table(self) -> dict[str, Any]:
        """The options as `parse` takes them."""
        return self.model_dump(mode="json", exclude_none=True)


@contextmanager
def _in_plain_words() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        lines = [f"{key}: {why}" if key else why for key, why in faults(error)]
        raise SettingError("\n".join(lines[:MOST_FAULTS])) from None


def faults(error: ValidationError) -> list[tuple[str, str]]:
    """Each dotted key that `error` blames, with the reason in plain words."""
    reasons: dict[str, str] = {}
    for fault in error.errors():
        # Pydantic puts the member's type in the path of an error within a union.
        path = [str(part) for part in fault["loc"] if _is_key(part)]
        if fault["type"] == "value_error":
            reason = str(fault["ctx"]["error"])
        else:
            reason = f"{fault['msg'].removeprefix('Input ')}, not {fault['input']!r:.60}"
        reasons.setdefault(kebab(".".join(path)), reason)
    return list(reasons.items())


def _is_key(part: int | str) -> bool:
    types = ("constrained-", "function-", "literal[", "list[", "tuple[", "dict[")
    return isinstance(part, int) or not (part in ("int", "float", "str", "bool") or part.startswith(types))
