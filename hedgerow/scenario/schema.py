"""The whole scenario, and the checks that span its sections."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    field_validator,
    model_validator,
)

from hedgerow import rules
from hedgerow.common.errors import PreconditionError, SettingError
from hedgerow.common.names import node_name
from hedgerow.common.options import Options, blaming, unknown
from hedgerow.common.paths import Place, anchor
from hedgerow.common.registry import Registry
from hedgerow.common.scores import BACKDOOR_SUCCESS, SOURCE_RECALL, Score
from hedgerow.rules.base.stated import READERS, check_reads
from hedgerow.rules.default import DEFAULT_RULE
from hedgerow.scenario import drill, peers
from hedgerow.scenario.app import App, AppConfig
from hedgerow.scenario.drill import Drill
from hedgerow.scenario.sections import EvaluationSettings, Federation, Monitoring, Network
from hedgerow.tasks.metrics import declared_scores
from hedgerow.tasks.settings import NODE, DataSettings, ModelSettings, TrainingSettings, is_function

if TYPE_CHECKING:
    from hedgerow.tasks.task import Task
    from hedgerow.topology.graph import Graph

ROOT_SAMPLES = 100


def _chosen_by(
    key: str, registry: Callable[[], Registry[Any]], default: Callable[[Mapping[str, Any]], str] | None = None
) -> tuple[Any, Any]:
    """Reads and writes a table in which `key` names a member of `registry`, and the rest are its options."""

    def parse(table: Any, info: ValidationInfo) -> Any:
        if isinstance(table, Options):
            return table
        if not isinstance(table, Mapping):
            raise SettingError(f'should be a table, such as {{{key} = "{next(iter(registry()))}"}}')
        options = dict(table)
        if (name := options.pop(key, default and default(info.data))) is None:
            raise SettingError(f"needs a {key}: one of {', '.join(registry())}")
        kind = registry().find(name)
        for option in READERS if issubclass(kind, rules.Rule) else ():
            if option in options and option not in kind.model_fields:
                check_reads(kind, option)
        return kind.model_validate(options, context={"beside": key})

    return PlainValidator(parse), PlainSerializer(lambda chosen: {key: chosen.name, **chosen.table()})


def default_rule(sections: Mapping[str, Any]) -> str:
    """The rule of a scenario that names none, given its other `sections`."""
    with suppress(SettingError):  # the federation's own fault, which is reported at its key
        return peers.default_rule(sections.get("federation", Federation()))
    return peers.SPARSE_RULE


def _device(name: str) -> str:
    if not re.fullmatch("cpu|cuda(:[0-9]{1,2})?", name):
        raise SettingError(f"should be cpu, or for a GPU cuda or cuda:N, not {name!r:.60}")
    return name


Defence = Annotated[rules.Rule, *_chosen_by("rule", lambda: rules.RULES, default_rule)]
ChosenAttack = Annotated[drill.Attack, *_chosen_by("name", drill.catalogue)]


class Scenario(Options):
    """One federation. Every key has a working default."""

    title: str = ""
    """Shown in reports."""
    description: str = ""
    """Shown in reports."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Decides the partition, the first model, the batches and who attacks."""
    rounds: int = Field(10, gt=0, le=10**9)
    """The number of training rounds."""
    planned_rounds: Annotated[int, Field(gt=0, le=10**9)] | None = None
    """For a run that is finished early, the rounds that it was to have. An attack may start in those."""
    device: Annotated[str, AfterValidator(_device)] = "cpu"
    """Where models train and are scored: cpu, cuda or cuda:N."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = None
    """CPU threads for each client's training. By default 1 under `run`, and every core from a kit."""
    rollback_megabytes: float | None = Field(None, ge=0)
    """The room for the checkpoints that a run can be rolled back to. By default 1000; 0 keeps none."""
    extensions: tuple[Place, ...] | None = None
    """Python files that define rules, pre-aggregators or attacks of your own."""
    app: App | None = None
    """A Flower app of your own, in place of [data], [model] and [training]."""
    node_config: AppConfig | None = None
    """What an app finds in this machine's `context.node_config`. `{node}` stands for the node's number."""
    federation: Federation = Field(default_factory=Federation)
    data: DataSettings = Field(default_factory=DataSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    training: TrainingSettings = Field(default_factory=TrainingSettings)
    evaluation: EvaluationSettings = Field(default_factory=EvaluationSettings)
    defence: Defence = Field(default_factory=dict, validate_default=True)
    attack: tuple[ChosenAttack, ...] = ()
    network: Network = Field(default_factory=Network)
    monitoring: Monitoring = Field(default_factory=Monitoring)

    @field_validator("attack", mode="before")
    @classmethod
    def _listed(cls, attack: Any) -> Any:
        if isinstance(attack, Mapping):
            raise SettingError("write [[attack]], with two brackets, since there may be several")
        return attack

    @model_validator(mode="after")
    def _agree(self) -> Self:
        nodes, per_round = self.federation.nodes, self.federation.per_round
        for key, count in {
            "federation.sample": per_round,
            "network.quorum": self.network.quorum or 0,
        }.items():
            if count > nodes:
                raise SettingError(f"{key}: {count} is more than the {nodes} nodes", key=key)
        defence = self.defence
        weights = defence.weights if isinstance(defence, rules.WeightedRule) else None
        for key, names in (
            ("defence.trusted", isinstance(defence, rules.TrustingRule) and defence.trusted),
            ("defence.weights", weights),
            ("monitoring.nodes", self.monitoring.nodes),
            ("network.peers", self.network.peers),
        ):
            with blaming(key):
                for name in names or ():
                    self.federation.index(name)
        if weights:
            self._check_all_weighed(weights)
        if self.evaluation.by == "clients" and isinstance(self.data.test, str) and NODE not in self.data.test:
            raise SettingError(
                "evaluation.by: with one data.test for all, the nodes hold nothing out, and would score their"
                f' training data; set by = "server", or put {NODE} in data.test',
                key="evaluation.by",
            )
        if self.app:
            self._check_app(self.app)
        with blaming("data"):
            self.data.check(nodes)
        self._check_scoring()
        if self.federation.has_peers:
            peers.check_no_server_keys(self.federation, self.training, self.network)
            peers.check_neighbourhoods(self.graph, self.defence, self.quorum, self.network)
        else:
            self._check_centralized()
        with blaming("attack"):
            _ = self.attackers
        return self

    def _check_all_weighed(self, weights: Mapping[str, float]) -> None:
        learners = self.graph.learners if self.federation.has_peers else range(self.federation.nodes)
        if lacking := next((name for name in map(node_name, learners) if name not in weights), None):
            key = "defence.weights"
            raise SettingError(f"{key}: {lacking} has none; state a weight for every node", key=key)

    def _check_scoring(self) -> None:
        self.training.check_classes(0 if self.data.regression else self.data.num_classes)
        if self.training.class_weights and self.model.loss:
            key = "training.class-weights"
            raise SettingError(f"{key} would have no effect: model.loss is used", key=key, unused=True)
        if self.evaluation.patience and self.federation.has_peers:
            key = "evaluation.patience"
            raise SettingError(f"{key} needs a server: peers have no one score to stop by", key=key)
        built_in = [score.name for score in declared_scores(self.data)]
        may_be_own = self.model.metrics or is_function(self.data.name)
        if (score := self.evaluation.score) and score not in built_in and not may_be_own:
            with blaming("evaluation.score"):
                raise unknown("score", score, built_in)

    def _check_app(self, app: App) -> None:
        unused = {"federation.sample": self.federation.sample is not None}
        for key in ("data", "model", "training", "evaluation"):
            section = getattr(self, key)
            places = {"root", "code"}  # each machine fills these in
            unused[key] = section.model_dump(exclude=places) != type(section)().model_dump(exclude=places)
        for key in (key for key, is_stated in unused.items() if is_stated):
            raise SettingError(f"{key} would have no effect: the app decides that", key=key, unused=True)
        if self.federation.has_peers:
            raise SettingError("federation.mode: a Flower app needs a server", key="federation.mode")
        if "root" in self.defence.needs:
            lack = f"{self.defence.name} needs data on the server, which only the app can read"
            raise SettingError(f"defence: {lack}", key="defence")
        if not app.defended and repr(self.defence) != repr(rules.make(DEFAULT_RULE)):
            raise SettingError(
                "defence would have no effect: app.defended is false", key="defence", unused=True
            )
        if not app.defended and self.network.wait_for:
            advice = 'late updates count through the defence; for none, set defence.rule = "fedavg"'
            raise SettingError(
                f"network.wait-for: app.defended is false, and {advice}", key="network.wait-for"
            )
        if not app.defended and any(attack.colludes for attack in self.attack):
            advice = 'a coalition works through the defence; for none, set defence.rule = "fedavg"'
            raise SettingError(f"app.defended: {advice}", key="app.defended")

    def _check_centralized(self) -> None:
        for_peers = {
            f"defence: {self.defence.name}": "own" in self.defence.needs,
            "attack: victims": any(attack.victims for attack in self.attack),
            "network.peers": self.network.peers,
        }
        for what, used in for_peers.items():
            if used:
                raise SettingError(
                    f'{what} is for peers, and needs federation.mode = "decentralized"',
                    key=what.partition(":")[0],
                )
        if "root" in self.defence.needs and not self.root_samples:
            raise SettingError(
                f"federation.root-samples: {self.defence.name} needs at least 1",
                key="federation.root-samples",
            )
        with blaming("defence"):
            self.defence.check(self.federation.per_round)

    @cached_property
    def graph(self) -> "Graph":
        """The peers and their links."""
        from hedgerow.topology.graph import Graph

        with blaming("federation"):
            return Graph(self.federation, self.seed)

    @cached_property
    def attackers(self) -> dict[int, ChosenAttack]:
        """The ground truth: each attacking node's attack."""
        rounds = max(self.rounds, self.planned_rounds or 0)
        if self.federation.has_peers:
            return peers.attackers(self.attack, self.graph, rounds)
        return drill.assign(self.attack, self.federation.nodes, self.seed, rounds)

    @property
    def drill(self) -> Drill:
        """The attacks, as they plug into nodes and aggregators."""
        graph = self.graph if self.federation.has_peers else None
        return Drill(self.attackers, self.seed, graph, self.network.bits)

    @property
    def root_samples(self) -> int:
        """How many samples the server keeps as root data, for a rule that needs them."""
        stated = self.federation.root_samples
        needed = "root" in self.defence.needs and not self.federation.has_peers  # a peer has its own data
        return ROOT_SAMPLES * needed if stated is None else stated

    @property
    def quorum(self) -> int:
        """The fewest nodes that an aggregator goes on with, not counting itself if it is a peer."""
        nodes, own = self.federation.nodes, self.federation.has_peers
        for count in range(self.network.quorum or (1 if own else nodes // 2 + 1), nodes):
            with suppress(PreconditionError):
                self.defence.check(min(count + own, self.federation.per_round))
                return count
        return nodes

    @property
    def scores(self) -> tuple[Score, ...]:
        """The scores that the task declares, main one first, and then those of targeted attacks."""
        scores = {each.name: each for each in (*declared_scores(self.data), SOURCE_RECALL, BACKDOOR_SUCCESS)}
        if chosen := self.evaluation.score:
            name = chosen.removeprefix("-")
            return scores.pop(name, Score(name, name, higher_is_better=name == chosen)), *scores.values()
        return tuple(scores.values())

    @property
    def functions(self) -> dict[str, tuple[str, str | None]]:
        """By key, each `module:function` of its data and model, with the folder that is searched first."""
        data, model = self.data, self.model
        named = {"data.name": (data.name, data.code), "data.test": (str(data.test), data.code)}
        named |= {f"model.{key}": (name, model.code) for key, name in model.functions.items()}
        return {key: (name, home) for key, (name, home) in named.items() if is_function(name)}

    def is_scored(self, round: int) -> bool:
        """Whether the model is evaluated after that round."""
        return round % self.evaluation.every == 0 or round == self.rounds

    def rule(self) -> rules.Rule:
        """The defence, with no history."""
        return type(self.defence).parse(self.defence.table())

    def task(self) -> "Task":
        """The data and the model, for this many nodes and this seed."""
        from hedgerow.tasks.task import Task

        return Task(
            self.data, self.model, nodes=self.federation.nodes, seed=self.seed, root_size=self.root_samples
        )

    def located(self, path: Path | str) -> Self:
        """The scenario of a machine whose own data is at `path`."""
        nodes_score = self.federation.has_peers or self.evaluation.by == "clients"
        return self.model_copy(update={"data": self.data.located(path, nodes_score=nodes_score)})

    def anchored(self, folder: Path) -> Self:
        """The scenario with its relative paths and `module:function` names looked up from `folder`."""
        with blaming("data"):
            changes = {"data": self.data.anchored(folder), "model": self.model.anchored(folder)}
        extensions = tuple(anchor(file, folder) for file in self.extensions or ()) or None
        return self.model_copy(update={**changes, "extensions": extensions})
