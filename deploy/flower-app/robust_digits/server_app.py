"""An ordinary `ServerApp`, with `RobustStrategy` in place of `FedAvg`, or `DefendedGrid` around its Grid."""

from flwr.app import ArrayRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from hedgerow.strategies import DefendedGrid, RobustStrategy
from robust_digits.task import accuracy, first_model

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    sampling = {"fraction_evaluate": 0.0, "min_available_nodes": config["nodes"]}
    if config["defence"] == "grid":
        grid = DefendedGrid(grid, config["rule"])
        strategy, defence = FedAvg(min_train_nodes=config["nodes"], **sampling), grid.strategy
    else:
        strategy = defence = RobustStrategy(config["rule"], **sampling)

    def score(number: int, arrays: ArrayRecord) -> MetricRecord:
        value = accuracy(arrays.to_numpy_ndarrays())
        print(f"round {number}: accuracy {value:.3f}, rejected {defence.outcome.rejected}")
        return MetricRecord({"accuracy": value})

    strategy.start(grid, ArrayRecord(first_model()), config["rounds"], evaluate_fn=score)
