"""Seconds per round of the in-process runtime, beside ByzFL, Flower's Ray simulation and bare torch.

    pip install -e '.[bench,ray]'
    python benchmarks/runtime.py [--nodes 100] [--batch 250] [--hidden 256 128] [--only hedgerow byzfl ...]

A round is one minibatch gradient from each node on MNIST (from ~/data), a trimmed mean that drops a fifth at
each end, and one step of SGD. Each contender has its own process and may use every core. The peers get their
data as ready float tensors; Hedgerow's round also screens the replies and writes its record and checkpoints.
Hedgerow trains on one thread, its default. torch-mean takes a plain mean, so it times gradients alone.
Ray runs in a network namespace with only loopback, because it queries cloud metadata addresses as it starts.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

RATE = 0.1
WARM_UP = 2
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]

Work = argparse.Namespace
Tick = Callable[..., None]
"""Is called at the end of each round."""


def network(work: Work) -> nn.Module:
    layers = [(nn.Linear(*widths), nn.ReLU()) for widths in pairwise((784, *work.hidden, 10))]
    return nn.Sequential(*[layer for pair in layers for layer in pair][:-1])


@cache
def shard(folder: Path, node: int, nodes: int) -> tuple[Tensor, Tensor]:
    x, y = (np.load(folder / f"{name}.npy", mmap_mode="r")[node::nodes] for name in "xy")
    return torch.tensor(x), torch.tensor(y)


def minibatch(work: Work, node: int) -> tuple[Tensor, Tensor]:
    x, y = shard(work.folder, node, work.nodes)
    rows = torch.randperm(len(y))[: work.batch]
    return x.index_select(0, rows), y[rows]


def hedgerow(work: Work, tick: Tick) -> None:
    from hedgerow.experiments import launch
    from hedgerow.scenario import Scenario

    scenario = {
        "rounds": work.rounds + 1,
        "federation": {"nodes": work.nodes},
        "data": {"name": "mnist"},
        "model": {"name": "mlp", "hidden": work.hidden},
        "training": {"exchange": "gradients", "batch-size": work.batch, "learning-rate": RATE},
        "evaluation": {"every": work.rounds + 1},
        "defence": {"rule": "trimmed-mean", "f": work.nodes // 5},
    }
    launch.run(Scenario.parse(scenario), work.folder / work.only[0], observers=[tick])


def bare(work: Work, tick: Tick, trim: bool = True) -> None:
    model, f = network(work), work.nodes // 5
    parameters = list(model.parameters())
    rows = torch.empty(work.nodes, sum(map(torch.numel, parameters)))
    for _ in range(work.rounds):
        for node, row in enumerate(rows):
            x, y = minibatch(work, node)
            found = torch.autograd.grad(cross_entropy(model(x), y), parameters)
            torch.cat([gradient.flatten() for gradient in found], out=row)
        update = (rows.sort(0).values[f : work.nodes - f] if trim else rows).mean(0)
        weights = nn.utils.parameters_to_vector(parameters).detach()
        nn.utils.vector_to_parameters(weights - RATE * update, parameters)
        tick()


def byzfl(work: Work, tick: Tick) -> None:
    from byzfl import Client, Server
    from byzfl.fed_framework import models
    from torch.utils.data import DataLoader

    models.benchmark = lambda: network(work)
    common = {"model_name": "benchmark", "device": "cpu"}
    optimiser = {"optimizer_name": "SGD", "learning_rate": RATE, "weight_decay": 0.0}
    server = Server(
        common
        | optimiser
        | {"milestones": [], "learning_rate_decay": 1.0, "pre_agg_list": []}
        | {"aggregator_info": {"name": "TrMean", "parameters": {"f": work.nodes // 5}}}
        | {"test_loader": DataLoader([0])}
    )
    training = {"loss_name": "CrossEntropyLoss", "LabelFlipping": False, "nb_labels": 10, "momentum": 0.0}

    def client(node: int) -> Any:
        # Whole batches at a time, which is far faster than a DataLoader's usual sample by sample.
        batches = DataLoader([node], batch_size=None, collate_fn=lambda node: minibatch(work, node))
        return Client(common | training | {"training_dataloader": batches, "store_per_client_metrics": False})

    clients = list(map(client, range(work.nodes)))
    for _ in range(work.rounds):
        state = server.get_dict_parameters()
        for each in clients:
            each.set_model_state(state)
            each.compute_gradients()
        server.update_model_with_gradients([each.get_flat_gradients() for each in clients])
        tick()


def flower_step(work: Work, message: Any, node: int) -> Any:
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict

    model = _kept_network(*work.hidden)
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    x, y = minibatch(work, node)
    parameters = list(model.parameters())
    found = torch.autograd.grad(cross_entropy(model(x), y), parameters)
    for parameter, gradient in zip(parameters, found, strict=True):
        parameter.detach().sub_(gradient, alpha=RATE)
    content = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(y)})}
    return Message(RecordDict(content), reply_to=message)


@cache
def _kept_network(*hidden: int) -> nn.Module:
    return network(Work(hidden=hidden))


def flower(work: Work, tick: Tick) -> None:
    from flwr.app import ArrayRecord
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedTrimmedAvg
    from flwr.simulation import run_simulation
    from runtime import flower_step as step  # by name, so that Ray's actors import it and keep their caches

    client, server = ClientApp(), ServerApp()
    client.train()(lambda message, context: step(work, message, context.node_config["partition-id"]))

    @server.main()
    def main(grid: Any, _: Any) -> None:
        strategy = FedTrimmedAvg(beta=0.2, fraction_evaluate=0.0, min_train_nodes=work.nodes)
        first = ArrayRecord(network(work).state_dict())
        result = strategy.start(grid, first, work.rounds, evaluate_fn=lambda n, _: tick() if n else None)
        assert len(result.train_metrics_clientapp) == work.rounds, "a round had no valid reply"

    run_simulation(server, client, work.nodes, backend_config={"client_resources": {"num_cpus": 1}})


CONTENDERS: dict[str, Callable[[Work, Tick], None]] = {
    "hedgerow": hedgerow,
    "byzfl": byzfl,
    "flower": flower,
    "torch": bare,
    "torch-mean": lambda work, tick: bare(work, tick, trim=False),
}


def contend(work: Work) -> None:
    ticks: list[float] = []
    CONTENDERS[work.only[0]](work, lambda *_: ticks.append(time.perf_counter()))
    print(statistics.median(np.diff(ticks[WARM_UP - 1 : work.rounds])))


def compare(work: Work, folder: Path) -> None:
    from hedgerow.scenario import Scenario

    samples = Scenario.parse({"data": {"name": "mnist"}, "federation": {"nodes": 1}}).task().node_data(0)
    np.save(folder / "x.npy", samples.x.flatten(1).numpy())
    np.save(folder / "y.npy", samples.y.numpy())
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).absolute().parent), *sys.path[1:]]),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "RAY_ADDRESS": "local",
        "RAY_TMPDIR": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # which makes Ray bind loopback
    }
    first = None
    for name in work.only:
        command = [sys.executable, __file__, *sys.argv[1:], "--only", name, "--folder", str(folder)]
        done = subprocess.run(
            ISOLATED * (name == "flower") + command, env=environment, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"{name} failed:\n{done.stderr}")
        seconds = float(done.stdout.split()[-1])
        first = first or seconds
        print(f"{name:<11} {seconds:7.3f} s a round  {seconds / first:5.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nodes", type=int, default=100)
    parser.add_argument("--batch", type=int, default=250)
    parser.add_argument("--hidden", type=int, nargs="+", default=[256, 128])
    parser.add_argument("--rounds", type=int, default=9, help=f"of which the first {WARM_UP} are not timed")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    if (work := parser.parse_args()).folder:
        contend(work)
    else:
        with TemporaryDirectory() as folder:
            compare(work, Path(folder))


if __name__ == "__main__":
    main()
