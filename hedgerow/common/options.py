"""The base of everything that a user configures: rules, attacks and the scenario's sections."""

import ast
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from itertools import islice, pairwise
from textwrap import dedent, shorten
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator
from pydantic_core import ErrorDetails

from hedgerow.common.errors import SettingError

MOST_FAULTS = 10

_PLAIN_WORDS = {
    **dict.fromkeys(("int_parsing", "int_type", "int_from_float"), "should be a whole number"),
    **dict.fromkeys(("float_parsing", "float_type"), "should be a number"),
    **dict.fromkeys(("bool_parsing", "bool_type"), "should be true or false"),
    **dict.fromkeys(("list_type", "tuple_type"), "should be a list"),
    **dict.fromkeys(("dict_type", "model_type"), "should be a table"),
    "string_type": "should be text",
    "string_too_short": "should be longer",
    "too_short": "should have more items",
    "too_long": "should have fewer items",
}
"""By the type of Pydantic's error, where its own words are a programmer's."""


def kebab(name: str) -> str:
    return name.replace("_", "-")


def unknown(kind: str, name: object, valid: Iterable[str], key: str = "") -> SettingError:
    """The error for a name that is not among `valid`, suggesting the nearest that is."""
    choices = sorted(valid)
    nearest = get_close_matches(kebab(str(name)).lower(), choices, n=1, cutoff=0.5)
    listed = shorten(", ".join(choices), 600, placeholder=" ...") or "none"
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {listed}"
    return SettingError(f"unknown {kind} {name!r:.80}; {hint}", key=key, invalid=True)


def combined(errors: Sequence[SettingError]) -> SettingError:
    """One error with the faults of all `errors`, of which its message gives the first few."""
    message = "\n".join(map(str, errors[:MOST_FAULTS]))
    return SettingError(message, faults=[fault for error in errors for fault in error.faults])


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Put `place`, a key or a file's `Path`, before each line of a `SettingError`."""
    try:
        yield
    except SettingError as error:
        raise _placed(error, place) from None


def _placed(error: SettingError, place: object) -> SettingError:
    message = "\n".join(f"{place}: {line}" if place else line for line in str(error).splitlines())
    section = place if isinstance(place, str) else ""
    return SettingError(message, faults=[fault.under(section) for fault in error.faults])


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
    def _refuse_wrong_keys(cls, table: Any, info: ValidationInfo) -> Any:
        # A table that names a rule or an attack has that key beside the options.
        beside = (info.context or {}).values()
        if isinstance(table, Mapping) and (
            wrong := list(islice(cls._wrong_keys(table, beside), MOST_FAULTS))
        ):
            raise combined(wrong)
        return table

    @classmethod
    def _wrong_keys(cls, table: Mapping[Any, Any], beside: Iterable[str]) -> Iterator[SettingError]:
        fields = {kebab(name): field for name, field in cls.model_fields.items()}
        for given, value in table.items():
            if (field := fields.get(key := kebab(str(given)))) is None:
                yield SettingError(
                    str(unknown("key", given, [*fields, *beside])), key=key, unused=True, invalid=True
                )
            elif given != key and key in table:
                yield SettingError(f"{key} is given twice, once as {given}", key=key)
            elif isinstance(value, bool) and bool not in (field.annotation, *get_args(field.annotation)):
                yield SettingError(f"{given} is not a switch, so it cannot be {str(value).lower()}", key=key)

    @classmethod
    def parse(cls, table: Mapping[str, Any]) -> Self:
        """Validate `table`, or raise a `SettingError` that names each key at fault."""
        with _in_plain_words():
            return cls.model_validate(table)

    def table(self) -> dict[str, Any]:
        """The options as `parse` takes them."""
        return self.model_dump(mode="json", exclude_none=True)


def refuse_unused(options: Options, applies: dict[str, tuple[bool, str]]) -> None:
    """Refuse a key that is set though it does not apply. Each has whether it does, and what it needs."""
    for key, (used, condition) in applies.items():
        if not used and getattr(options, key) != type(options).model_fields[key].default:
            raise SettingError(
                f"{kebab(key)} would have no effect: it needs {condition}", key=kebab(key), unused=True
            )


@contextmanager
def _in_plain_words() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        # A union fails once for each of its members, and the first says enough.
        causes: dict[str, SettingError] = {}
        for detail in error.errors():
            place = kebab(".".join(str(part) for part in detail["loc"] if _is_key(part)))
            causes.setdefault(place, _cause(detail))
        raise combined([_placed(cause, place) for place, cause in causes.items()]) from None


def _cause(detail: ErrorDetails) -> SettingError:
    if detail["type"] == "value_error":
        error = detail["ctx"]["error"]
        return error if isinstance(error, SettingError) else SettingError(str(error))
    wanted = _PLAIN_WORDS.get(detail["type"]) or detail["msg"].removeprefix("Input ")
    return SettingError(f"{wanted}, not {detail['input']!r:.60}", invalid=True)


def _is_key(part: int | str) -> bool:
    types = ("constrained-", "function-", "literal[", "list[", "tuple[", "dict[")
    return isinstance(part, int) or not (part in ("int", "float", "str", "bool") or part.startswith(types))
