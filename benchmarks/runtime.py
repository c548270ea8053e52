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
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen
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
TURN = 4
"""The rounds that a contender plays before the next has its turn."""
ROUNDS, RAY_ROUNDS = 6 * TURN, 2 * TURN
ROUND_TOOK = "round took"


@dataclass
class Work:
    model: str
    folder: Path
    root: Path
    started: float = 0.0

    @property
    def nodes(self) -> int:
        return SIZES[self.model][0]

    @property
    def batch(self) -> int:
        return SIZES[self.model][1]

    def tick(self, *_: Any) -> None:
        """Report the round that has just ended, and wait for leave to play the next."""
        print(ROUND_TOOK, time.perf_counter() - self.started, flush=True)
        sys.stdin.readline()
        self.started = time.perf_counter()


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

    def tick(line: dict[str, Any]) -> None:
        if line["round"] <= ROUNDS:  # the last is scored too
            work.tick()

    launch.run(Scenario.parse(scenario), work.folder / work.model, observers=[tick])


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
            if not core:
                work.tick()
            barrier.wait()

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
                RAY_ROUNDS,
                train_config=ConfigRecord({"model": work.model, "folder": str(work.folder)}),
                evaluate_fn=lambda number, _, work=work: work.tick() if number else None,
            )
            assert len(result.train_metrics_clientapp) == RAY_ROUNDS, "a round had no valid reply"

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


def in_turns(
    commands: dict[str, list[str]], rounds: int, environment: dict[str, str]
) -> dict[str, np.ndarray]:
    """The seconds of each contender's `rounds`. They take turns, since a machine's speed drifts."""
    times: dict[str, list[float]] = {name: [] for name in commands}
    with ExitStack() as stack:
        start = partial(Popen, env=environment, stdin=PIPE, stdout=PIPE, stderr=STDOUT, text=True)
        running = {name: stack.enter_context(start(command)) for name, command in commands.items()}
        for _, (name, process), played in product(range(rounds // TURN), running.items(), range(TURN)):
            if not played:
                time.sleep(0.03)  # Let the last contender's threads stop spinning.
            if times[name]:
                print(file=process.stdin, flush=True)
            said = ""
            while ROUND_TOOK not in (line := process.stdout.readline()):
                if not line:
                    sys.exit(f"{name} failed:\n{said}")
                said += line
            times[name].append(float(line.split()[-1]))
        for process in running.values():
            process.communicate()
    return {name: np.array(seconds) for name, seconds in times.items()}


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
    command = [sys.executable, __file__, *sys.argv[1:], "--folder", str(folder), "--only"]
    others = {name: [*command, name] for name in options.only if name != "flower"}
    times = in_turns(others, ROUNDS * len(options.models), environment)
    if "flower" in options.only:  # alone, since Ray takes processor time while it waits
        ray = {"flower": [*ISOLATED, *command, "flower"]}
        times |= in_turns(ray, RAY_ROUNDS * len(options.models), environment)
    headings = (f"`{model}`, {SIZES[model][0]} nodes, batch {SIZES[model][1]}" for model in options.models)
    print(f"| Contender | {' | '.join(headings)} |\n|---|{'--:|' * len(options.models)}")
    medians = {
        name: np.median(times[name].reshape(len(options.models), -1)[:, WARM_UP:], 1) for name in options.only
    }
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
