"""The Flower app in one process. deploy/flower-app/drill.sh runs it on Flower's own runtimes."""

import re
import tomllib
from importlib import import_module

import pytest
from flwr.app import Context, RecordDict

from hedgerow.network import LocalGrid
from tests.scraping import DEPLOY


@pytest.mark.parametrize("defence", ["strategy", "grid"])
def test_the_app_learns_and_rejects_its_attacker(monkeypatch, capsys, defence):
    monkeypatch.syspath_prepend(DEPLOY / "flower-app")
    app = tomllib.loads((DEPLOY / "flower-app" / "pyproject.toml").read_text())["tool"]["flwr"]["app"]
    names = (app["components"][part].split(":") for part in ("serverapp", "clientapp"))
    server, client = (getattr(import_module(module), name) for module, name in names)
    grid = LocalGrid(client, app["config"]["nodes"])
    for context in grid.contexts.values():
        context.run_config.update(app["config"])
    server(grid, Context(1, 0, {}, RecordDict(), app["config"] | {"defence": defence}))
    rounds = re.findall(r"accuracy (\S+), rejected (.*)", capsys.readouterr().out)
    assert [rejected for _, rejected in rounds] == ["[]", "[0]", "[0]", "[0]"]
    assert float(rounds[-1][0]) > 0.9
