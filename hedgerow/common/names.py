"""Node `i` is Flower's node id `i`, holds partition `i`, and is called `node-i`."""

import re
from collections.abc import Iterable

from hedgerow.common.errors import SettingError
from hedgerow.common.text import first_few

SERVER, OPERATOR = "server", "operator"


def node_name(index: int) -> str:
    return f"node-{index}"


def node_names(indices: Iterable[int]) -> str:
    """The names of the first few nodes, for a message."""
    return first_few(map(node_name, indices), 8)


def node_index(name: str) -> int:
    if not (match := re.fullmatch(r"node-(0|[1-9][0-9]{0,8})", name)):
        raise SettingError(f"{name!r} is not a node's name; nodes are called node-0, node-1, ...")
    return int(match[1])
