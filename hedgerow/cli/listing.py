"""The command that says what there is to choose from."""

from collections.abc import Mapping
from inspect import getdoc
from typing import Any

import typer

from hedgerow.cli.terminal import starting

app = typer.Typer()


@app.command("list")
@starting()
def list_everything() -> None:
    """List the rules, pre-aggregators, attacks, data sets and models."""
    from hedgerow import rules
    from hedgerow.scenario import drill
    from hedgerow.tasks.settings import DATA_SETS, MODELS

    _section("Rules", "[defence] rule", rules.RULES, rules.Rule)
    _section("Pre-aggregators", "[defence] pre", rules.PRE_AGGREGATORS, rules.PreAggregator)
    _section("Attacks", "[[attack]] name", drill.catalogue(), drill.catalogue().base)
    _heading("Data", "[data] name")
    print(
        f"  {', '.join(DATA_SETS)}\n  or an image folder, a .npz, CSV or Parquet file, or module:function\n"
    )
    _heading("Models", "[model] name")
    print(f"  {', '.join(MODELS)}\n  or a torchvision classifier, or module:function")


def _heading(title: str, key: str) -> None:
    typer.echo(f"{typer.style(title, bold=True)} ({key})")


def _section(title: str, key: str, members: Mapping[str, Any], base: Any) -> None:
    _heading(title, key)
    for name, member in members.items():
        print(f"  {name:<18} {(getdoc(member) or '').splitlines()[0]}")
        own = [field.alias for key, field in member.model_fields.items() if key not in base.model_fields]
        facts = {"needs": getattr(member, "precondition", "none"), "options": ", ".join(own) or "none"}
        if notes := "; ".join(f"{fact}: {text}" for fact, text in facts.items() if text != "none"):
            typer.secho(f"  {'':<18} {notes}", dim=True)
    print()
