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


def printable(text: object, length: int | None = 200) -> str:
    r"""Another machine's `text` on one line, cut to `length`, with a space for each control character.

    >>> printable("no data\nat\x1b[2Jall", 14)
    'no data at [2J'
    """
    return "".join(character if character.isprintable() else " " for character in str(text)[:length])
