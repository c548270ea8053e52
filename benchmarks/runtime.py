"""Seconds per round of the in-process runtime, beside ByzFL, Flower's Ray simulation and bare torch.

    pip install -e '.[bench,ray]'
    python benchmarks/runtime.py [--models mlp cnn resnet14] [--only hedgerow byzfl ...] [--root ~/data]

A round is one minibatch gradient from each node on MNIST, a trimmed mean that drops a fifth at each end, and
one step of SGD. Each contender has its own process and may use every core, and all train the same modules.
The peers get their data as ready float tensors; Hedgerow's round also screens the replies and writes its
record and checkpoints. It prints the first table of docs/performance-runtime.md.
Ray runs in a network namespace with only loopback, because it queries cloud metadata addresses as it starts.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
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

SIZES = {"mlp": (100, 250), "cnn": (40, 250), "resnet14": (10, 32)}
"""The nodes and the batch for each model."""
ROUNDS = 8
TURNS = {"hedgerow": 3, "gradients": 3}
"""These two lie closer together than a machine's speed drifts, so they take turns, each in a new process."""


@dataclass(frozen=True)
class Work:
    model: str
    folder: Path
    root: Path
    ticks: list[float] = field(default_factory=list)

    @property
    def nodes(self) -> int:
        return SIZES[self.model][0]

    @property
    def batch(self) -> int:
        return SIZES[self.model][1]

    def tick(self, *_: Any) -> None:
        """Is called at the end of each round."""
        self.ticks.append(time.perf_counter())


def network(name: str) -> nn.Module:
    from hedgerow.tasks.models.building import CONVOLUTIONAL, HIDDEN, dense

    shape = (1, 28, 28)
    return dense(shape, 10, HIDDEN[name]) if name in HIDDEN else CONVOLUTIONAL[name](shape, 10)


@cache
def shard(folder: Path, node: int, nodes: int) -> tuple[Tensor, Tensor]:
    x, y = (np.load(folder / f"{name}.npy", mmap_mode="r")[node::nodes] for name in "xy")
    return torch.tensor(x), torch.tensor(y)


def minibatch(work: Work, node: int) -> tuple[Tensor, Tensor]:
    x, y = shard(work.folder, node, work.nodes)
    rows = torch.randperm(len(y))[: work.batch]
    return x.index_select(0, rows), y[rows]


def gradient(work: Work, model: nn.Module, node: int) -> Sequence[Tensor]:
    x, y = minibatch(work, node)
    return torch.autograd.grad(cross_entropy(model(x), y), list(model.parameters()))


def hedgerow(work: Work) -> None:
    from hedgerow.experiments import launch
    from hedgerow.scenario import Scenario

    scenario = {
        "rounds": ROUNDS + 1,
        "federation": {"nodes": work.nodes},
        "data": {"name": "mnist", "root": str(work.root)},
        "model": {"name": work.model},
        "training": {"exchange": "gradients", "batch-size": work.batch, "learning-rate": RATE},
        "evaluation": {"every": ROUNDS + 1},
        "defence": {"rule": "trimmed-mean", "f": work.nodes // 5},
    }
    launch.run(Scenario.parse(scenario), work.folder / f"{work.model}-{os.getpid()}", observers=[work.tick])


def bare(work: Work) -> None:
    model, f = network(work.model), work.nodes // 5
    parameters = list(model.parameters())
    rows = torch.empty(work.nodes, sum(map(torch.numel, parameters)))
    for _ in range(ROUNDS):
        for node, row in enumerate(rows):
            torch.cat([each.flatten() for each in gradient(work, model, node)], out=row)
        update = rows.sort(0).values[f : work.nodes - f].mean(0)
        weights = nn.utils.parameters_to_vector(parameters).detach()
        nn.utils.vector_to_parameters(weights - RATE * update, parameters)
        work.tick()


def gradients_alone(work: Work) -> None:
    """A process on each core takes its share of the gradients, with Hedgerow's allocator, and drops them."""
    from hedgerow.common.allocator import reuse_freed_memory
    from hedgerow.rules.kernels.threads import allowed

    cores, model, context = allowed(), network(work.model), multiprocessing.get_context("fork")
    torch.set_num_threads(1)
    reuse_freed_memory()
    barrier = context.Barrier(cores)

    def share(core: int) -> None:
        for _ in range(ROUNDS):
            for node in range(core, work.nodes, cores):
                gradient(work, model, node)
            barrier.wait()
            work.tick()

    for core in range(1, cores):
        context.Process(target=share, args=[core], daemon=True).start()
    share(0)


def byzfl(work: Work) -> None:
    from byzfl import Client, Server
    from byzfl.fed_framework import models
    from torch.utils.data import DataLoader

    models.benchmark = lambda: network(work.model)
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
    for _ in range(ROUNDS):
        state = server.get_dict_parameters()
        for each in clients:
            each.set_model_state(state)
            each.compute_gradients()
        server.update_model_with_gradients([each.get_flat_gradients() for each in clients])
        work.tick()


def flower_step(message: Any, context: Any) -> Any:
    from flwr.app import Message, MetricRecord, RecordDict

    config = message.content["config"]
    work, model = Work(config["model"], Path(config["folder"]), Path()), _kept_network(config["model"])
    sent = message.content["arrays"].to_torch_state_dict()
    model.load_state_dict(sent, strict=False)
    found = gradient(work, model, context.node_config["partition-id"] % work.nodes)
    for parameter, each in zip(model.parameters(), found, strict=True):
        parameter.detach().sub_(each, alpha=RATE)
    content = {"arrays": _arrays(model), "metrics": MetricRecord({"num-examples": work.batch})}
    return Message(RecordDict(content), reply_to=message)


def _arrays(model: nn.Module) -> Any:
    """Without batch norm's counters, since Flower's trimmed mean takes no scalar."""
    from flwr.app import ArrayRecord

    return ArrayRecord({name: tensor for name, tensor in model.state_dict().items() if tensor.ndim})


@cache
def _kept_network(name: str) -> nn.Module:
    return network(name)


def flower(works: list[Work]) -> None:
    """One simulation serves every model, since Ray is slow to start."""
    from flwr.app import ConfigRecord
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedTrimmedAvg
    from flwr.simulation import run_simulation
    from runtime import flower_step as step  # by name, so that Ray's actors import it and keep their caches

    client, server = ClientApp(), ServerApp()
    client.train()(lambda message, context: step(message, context))

    @server.main()
    def main(grid: Any, _: Any) -> None:
        for work in works:
            strategy = FedTrimmedAvg(
                beta=0.2, fraction_train=1e-9, fraction_evaluate=0.0, min_train_nodes=work.nodes
            )
            result = strategy.start(
                grid,
                _arrays(network(work.model)),
                ROUNDS,
                train_config=ConfigRecord({"model": work.model, "folder": str(work.folder)}),
                evaluate_fn=lambda number, _, work=work: work.tick() if number else None,
            )
            assert len(result.train_metrics_clientapp) == ROUNDS, "a round had no valid reply"

    nodes = max(work.nodes for work in works)
    run_simulation(server, client, nodes, backend_config={"client_resources": {"num_cpus": 1}})


def each(contender: Callable[[Work], None]) -> Callable[[list[Work]], Any]:
    return lambda works: list(map(contender, works))


CONTENDERS: dict[str, tuple[str, Callable[[list[Work]], Any]]] = {
    "hedgerow": ("Hedgerow", each(hedgerow)),
    "gradients": ("The gradients alone, a process to each core", each(gradients_alone)),
    "byzfl": ("ByzFL", each(byzfl)),
    "flower": ("Flower on Ray, `FedTrimmedAvg`", flower),
    "torch": ("Bare torch, with `torch.sort`", each(bare)),
}


def contend(options: argparse.Namespace) -> None:
    works = [Work(model, options.folder, options.root) for model in options.models]
    CONTENDERS[options.only[0]][1](works)
    print(*(statistics.median(np.diff(work.ticks[WARM_UP - 1 : ROUNDS])) for work in works))


def compare(options: argparse.Namespace, folder: Path) -> None:
    from hedgerow.scenario import Scenario

    data = {"name": "mnist", "root": str(options.root)}
    samples = Scenario.parse({"data": data, "federation": {"nodes": 1}}).task().node_data(0)
    np.save(folder / "x.npy", samples.x.numpy())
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
    times: dict[str, list[list[float]]] = {name: [] for name in options.only}
    for turn in range(max(TURNS.values())):
        for name in (name for name in times if turn < TURNS.get(name, 1)):
            command = [sys.executable, __file__, *sys.argv[1:], "--only", name, "--folder", str(folder)]
            done = subprocess.run(
                ISOLATED * (name == "flower") + command, env=environment, capture_output=True, text=True
            )
            if done.returncode:
                sys.exit(f"{name} failed:\n{done.stderr}")
            times[name].append(list(map(float, done.stdout.split()[-len(options.models) :])))
            print(name, *(f"{each:.3f}" for each in times[name][-1]), file=sys.stderr)
    headings = (f"`{model}`, {SIZES[model][0]} nodes, batch {SIZES[model][1]}" for model in options.models)
    print(f"| Contender | {' | '.join(headings)} |\n|---|{'--:|' * len(options.models)}")
    medians = {name: np.median(turns, axis=0) for name, turns in times.items()}
    for name, seconds in medians.items():
        ratios = seconds / medians[options.only[0]]
        cells = (f"{own:.3f} ({ratio:.2f}×)" for own, ratio in zip(seconds, ratios, strict=True))
        print(f"| {CONTENDERS[name][0]} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--root", type=Path, default=Path.home() / "data", help="where MNIST is kept")
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    if (options := parser.parse_args()).folder:
        contend(options)
    else:
        with TemporaryDirectory() as folder:
            compare(options, Path(folder))


if __name__ == "__main__":
    main()
