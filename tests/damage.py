"""Seeded damage to a file's bytes."""

import random


def damaged(content, count, pieces=()):
    """`count` copies, each cut short, with a bit flipped, or with a span lost, doubled or replaced."""
    draw = random.Random(0)
    for _ in range(count):
        at = draw.randrange(len(content))
        before, span, after = content[:at], content[at : (end := at + draw.randint(1, 12))], content[end:]
        flipped = bytes([span[0] ^ 1 << draw.randrange(8)]) + span[1:]
        middles = [flipped, flipped, b"", span * 2, draw.randbytes(3)]
        middles += [draw.choice(pieces) + kept for kept in (b"", span, span)] if pieces else []
        yield draw.choice([before, *(before + middle + after for middle in middles)])
