"""Small federations of peers on the embedded digits."""

from hedgerow.scenario import Scenario, override

BASE = {
    "rounds": 3,
    "federation": {"mode": "decentralized", "nodes": 5},
    "model": {"hidden": [32]},
    "training": {"batch-size": 32, "learning-rate": 0.3},
}
RING = {"federation.topology": "ring"}
LED = {"federation.mode": "semi-decentralized"}


def scenario(*changes, **attack):
    """`attack` holds the options of one by node-4."""
    table = BASE | ({"attack": [{"nodes": ["node-4"]} | attack]} if attack else {})
    for change in changes:
        table = override(table, change)
    return Scenario.parse(table)


def models(path):
    """Each peer's final model, as bytes."""
    return {file.parent.name: file.read_bytes() for file in path.glob("peers/*/model.safetensors")}
