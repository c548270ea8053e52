"""The base of everything that a user configures: rules, attacks and the scenario's sections."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator

from hedgerow.errors import SettingError


def kebab(name: str) -> str:
    return name.replace("_", "-")


def unknown(kind: str, name: object, valid: Iterable[str]) -> SettingError:
    """The error for a name that is not among `valid`, suggesting the nearest that is."""
    choices = sorted(valid)
    nearest = get_close_matches(kebab(str(name)).lower(), choices, n=1, cutoff=0.5)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices) or 'none'}"
    return SettingError(f"unknown {kind} {name!r}; {hint}")


class Options(BaseModel):
    """Typed, immutable options: `learning_rate` in Python, `learning-rate` in a file.

    The docstring under a field is its description in the schema and the docs.
    """

    model_config = ConfigDict(
        alias_generator=kebab,
        allow_inf_nan=False,
        defer_build=True,
        extra="forbid",
        frozen=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
        validate_by_name=True,
    )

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
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            raise SettingError(
                "\n".join(f"{key}: {why}" if key else why for key, why in faults(error))
            ) from None

    def table(self) -> dict[str, Any]:
        """The options as `parse` takes them."""
        return self.model_dump(mode="json", exclude_none=True)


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
