"""Errors whose message is written for the user. The CLI prints them without a traceback."""

from collections.abc import Sequence
from typing import NamedTuple


class Fault(NamedTuple):
    """What is wrong with one setting."""

    key: str
    """Dotted, such as `attack.0.nodes`. It is a section's, or empty, if no one setting is to blame."""
    reason: str
    unused: bool = False
    """Whether the key is unknown, or would have no effect, so that leaving it out fixes it."""
    invalid: bool = False
    """Whether it is wrong whatever the other settings are: an unknown name, or an impossible value."""

    def under(self, place: str) -> "Fault":
        """The fault as seen from the table that holds the section `place`."""
        return self._replace(key=".".join(filter(None, (place, self.key))))


class HedgerowError(Exception):
    """Something went wrong, and the message says what and how to fix it."""


class SettingError(HedgerowError, ValueError):
    """An option, a file or an argument cannot be used as given.

    `faults` says the same as the message, for programs. Give the fields of one fault, or else several
    `faults`.
    """

    def __init__(
        self,
        message: str,
        *,
        key: str = "",
        unused: bool = False,
        invalid: bool = False,
        faults: Sequence[Fault] = (),
    ) -> None:
        super().__init__(message)
        self.faults = tuple(faults) or (Fault(key, message.removeprefix(f"{key}: "), unused, invalid),)


class PreconditionError(SettingError):
    """A rule has too few updates for the number of attackers that it must withstand."""


class DivergedError(HedgerowError):
    """Training ended with a model whose numbers are no longer finite."""
