"""Pieces of the messages that users read."""

from collections.abc import Iterable


def plural(count: int, noun: str) -> str:
    """`count` with a regular `noun`.

    >>> plural(1, "round"), plural(2000, "round")
    ('1 round', '2,000 rounds')
    """
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_few(items: Iterable[str], most: int, separator: str = ", ") -> str:
    """The first `most` of `items`, and how many others there are.

    >>> first_few("abcd", 2)
    'a, b and 2 more'
    """
    texts = list(items)
    return separator.join(texts[:most]) + (f" and {len(texts) - most:,} more" if texts[most:] else "")


def printable(text: object, length: int = 200) -> str:
    """Another machine's `text`, cut to `length` and without the characters that could control a terminal."""
    return "".join(filter(str.isprintable, str(text)[:length]))
