"""An ordinary `ServerApp`, with `RobustStrategy` where `FedAvg` would be."""

from flwr.app import ArrayRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp

from hedgerow.strategies import RobustStrategy
from robust_digits.task import accuracy, first_model

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    strategy = RobustStrategy(config["rule"], fraction_evaluate=0.0, min_available_nodes=config["nodes"])
    result = strategy.start(grid, ArrayRecord(first_model()), config["rounds"], evaluate_fn=score)
    for number, metrics in result.train_metrics_clientapp.items():
        scores = result.evaluate_metrics_serverapp[number]
        print(f"round {number}: accuracy {scores['accuracy']:.3f}, rejected {metrics['rejected']}")


def score(number: int, arrays: ArrayRecord) -> MetricRecord:
    return MetricRecord({"accuracy": accuracy(arrays.to_numpy_ndarrays())})
