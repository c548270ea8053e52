"""Each node's client. The first few partitions are wrapped in an attack."""

from flwr.app import Context

from hedgerow import attacks
from hedgerow.client import client_app
from robust_digits.task import DigitsClient


def client_fn(context: Context):
    partition = context.node_config["partition-id"]
    client = DigitsClient(partition, context.node_config["num-partitions"])
    if partition >= context.run_config["attackers"]:
        return client
    print(f"node {context.node_id} attacks", flush=True)
    return attacks.make(context.run_config["attack"]).wrap(client, node=partition)


app = client_app(client_fn)
