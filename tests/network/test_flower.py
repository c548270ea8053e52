import re
from pathlib import Path

import hedgerow

PUBLIC = {
    "flwr.app",
    "flwr.client",
    "flwr.clientapp",
    "flwr.clientapp.typing",
    "flwr.serverapp",
    "flwr.serverapp.strategy",
}


def test_one_module_holds_every_private_flower_name():
    users = {
        path.name
        for path in Path(hedgerow.__file__).parent.rglob("*.py")
        if set(re.findall(r"^\s*(?:from|import) (flwr\b[\w.]*)", path.read_text(), re.MULTILINE)) - PUBLIC
    }
    assert users == {"flower.py"}
