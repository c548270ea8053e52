"""The rule that runs when none is named."""

DEFAULT_RULE = "sieve"
