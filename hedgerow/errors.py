"""Errors whose message is written for the user. The CLI prints them without a traceback."""


class HedgerowError(Exception):
    """Something went wrong, and the message says what and how to mend it."""


class SettingError(HedgerowError, ValueError):
    """An option, a file or an argument cannot be used as given."""


class PreconditionError(SettingError):
    """A rule has too few updates for the number of attackers that it must withstand."""
