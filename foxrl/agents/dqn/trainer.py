"""One population's epochs: train, score on the validation bars, keep each agent's best weights, stop it early."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.dqn.collector import Collector, Learner
from foxrl.agents.dqn.histograms import Counts
from foxrl.agents.dqn.options import TrainOptions
from foxrl.agents.dqn.population import AgentSpec
from foxrl.agents.dqn.scoring import EVIDENCE, Scoring
from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.qnet.ensemble import Ensemble
from foxrl.agents.qnet.network import Network
from foxrl.agents.run_stats import Progress
from foxrl.errors import FoxrlError
from foxrl.files import as_structs
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, DTYPES, Record
from foxrl.sim.copying import copy

PROGRESS = np.dtype(
    [
        *[("epochs", "i8"), ("best_epoch", "i8"), ("best_score", "f8"), ("best_popart", DTYPES["PopArt"])],
        *[("best_emas", DTYPES["SignalVector"]), ("lead_score", "f8"), ("idle_epochs", "i8")],
    ],
    align=True,
)
# A trader's score has little noise, and creeps up for long. Only a gain of this share renews its patience.
_LEAST_GAIN = 0.005
# Each member costs a forward pass a bar, and averaging more of them changes little.
_LARGEST_ENSEMBLE = 16


@dataclass(frozen=True, eq=False)
class TrainedAgents:
    """Arrays with a row an agent. The fields' names are keys in checkpoints."""

    weights: NDArray[np.float32]
    scaling: Record
    progress: Record  # PROGRESS
    evidence: Record  # EVIDENCE, as [agents, 2]

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Any) -> "TrainedAgents":
        return TrainedAgents(self.weights[rows], self.scaling[rows], self.progress[rows], self.evidence[rows])

    def best(self) -> "TrainedAgents":
        """Keep those that scored best on the validation bars, as many as an ensemble takes."""
        return self[np.sort(np.argsort(-self.progress["best_score"], kind="stable")[:_LARGEST_ENSEMBLE])]

    @property
    def best_epochs(self) -> list[tuple[int, int]]:
        """Give how many epochs each made, and which was kept."""
        return list(self.progress[["epochs", "best_epoch"]].tolist())

    def ensemble(self, network: Network) -> Ensemble:
        return Ensemble(network, self.weights, self.progress["best_popart"].copy(), self.scaling[0])

    @staticmethod
    def untrained(network: Network) -> "TrainedAgents":
        """Make one agent whose values are all zero."""
        scaling = np.zeros((1, network.observations - ACCOUNT_FEATURES), DTYPES["Scaling"])
        weights = np.zeros((1, network.parameters), np.float32)
        return TrainedAgents(weights, scaling, np.zeros(1, PROGRESS), np.zeros((1, 2), EVIDENCE))

    @staticmethod
    def joined(parts: Sequence["TrainedAgents"]) -> "TrainedAgents":
        return TrainedAgents(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))

    @staticmethod
    def read(content: Mapping[str, NDArray[Any]]) -> "TrainedAgents":
        types = {"scaling": DTYPES["Scaling"], "progress": PROGRESS, "evidence": EVIDENCE}
        return TrainedAgents(content["weights"], *(as_structs(content[name], kind) for name, kind in types.items()))


@dataclass(frozen=True, eq=False)
class Epoch:
    """One epoch's results. Arrays have a row for each agent that trained in it."""

    number: int
    readout: Record
    histograms: dict[str, Counts]  # of all of them together; none without diagnostics
    score: NDArray[np.float64]  # by which the epoch is chosen
    real: Record  # as in Scores
    passes: NDArray[np.float64]
    transitions: int
    training_seconds: float
    scoring_seconds: float


class Trainer:
    def __init__(
        self,
        context: ForecastContext,
        learner: Learner,
        members: Sequence[AgentSpec],
        options: TrainOptions,
        logged: bool = False,
    ) -> None:
        self.options, self.members = options, tuple(members)
        # The score is a mean, by which the epoch that has least learned to fear the tail would be the best.
        self._keeps_last = learner.shape.cvar < 1
        self._stops_early = not (members[0].reward.target or self._keeps_last)
        self.bars_per_year = context.market.source.symbol_bars_per_year
        diagnostics = options.diagnostics or bool(members[0].reward.steering_keys)
        self.collector = Collector(context.market, learner, members, diagnostics)
        population = self.collector.population
        self._settings = population.buffers["settings"]
        self._scoring = Scoring(context, self.collector, logged)
        self.progress, self.evidence = np.zeros(len(members), PROGRESS), self._scoring.evidence
        self.progress["best_score"] = self.progress["lead_score"] = -np.inf
        self._best_weights = context.backend.zeros(self.collector.policy_weights.shape, np.float32)
        self._epoch_steps = np.array([member.epoch_steps for member in members])
        self._passes_an_epoch = self._epoch_steps * learner.shape.envs / population.decisions
        self._patience = options.patience * np.array([one.patience for one in members])
        self._least_gain = _LEAST_GAIN * learner.shape.fresh_noise * np.array([one.forecast_size for one in members])

    @property
    def active(self) -> NDArray[np.bool_]:
        options, epochs = self.options, self.progress["epochs"]
        active = epochs < options.epochs
        if options.patience and self._stops_early:
            active &= self.progress["idle_epochs"] < self._patience
        if options.max_passes is not None:
            active &= epochs * self._passes_an_epoch < options.max_passes
        return np.asarray(active)

    def run_epoch(self, on_chunk: Progress | None = None) -> Epoch:
        active, progress, started = self.active, self.progress, time.perf_counter()
        emas = self._steering()["emas"].copy()
        readout = self.collector.run_epoch(self._epoch_steps * active, on_chunk)
        trained = time.perf_counter()
        progress["epochs"] += active
        number = int(progress["epochs"][active].max())
        self._check_finite(readout["state"], number)

        score = np.full(len(active), -np.inf)
        score[active], real = self._scoring.score(active, readout["state"]["popart"])
        leads = score > progress["lead_score"] + self._least_gain
        progress["lead_score"][leads] = score[leads]
        progress["idle_epochs"] = np.where(leads, 0, progress["idle_epochs"] + active)
        better = np.flatnonzero(active if self._keeps_last else score > progress["best_score"])
        self._keep_weights(better)
        progress["best_score"][better], progress["best_epoch"][better] = score[better], progress["epochs"][better]
        progress["best_popart"][better] = readout["state"]["popart"][better]
        progress["best_emas"][better] = emas[better]
        return Epoch(
            number,
            readout[active],
            self.collector.histograms.end_epoch() if self.collector.histograms else {},
            score[active],
            real,
            (progress["epochs"] * self._passes_an_epoch)[active],
            int(self._epoch_steps[active].sum()) * self.collector.learner.shape.envs,
            trained - started,
            time.perf_counter() - trained,
        )

    def _keep_weights(self, agents: NDArray[np.intp]) -> None:
        if len(agents):
            size, weights = self._best_weights.nbytes // len(self.members), self.collector.policy_weights
            sources, targets = (buffer.address + size * agents for buffer in (weights, self._best_weights))
            copy(self.collector.learner.backend, sources, targets, size)

    def _steering(self) -> Record:
        return np.array(self._settings.read()["reward"]["steering"])

    def best(self) -> TrainedAgents:
        scaling = self.collector.population.buffers["scaling"].read().copy()
        return TrainedAgents(self._best_weights.read().copy(), scaling, self.progress.copy(), self.evidence.copy())

    @property
    def buffers(self) -> dict[str, Buffer]:
        """Give all that one epoch hands to the next, besides `progress`, `evidence` and the Steering."""
        return self.collector.state | {"best_weights": self._best_weights}

    def state(self) -> dict[str, NDArray[Any]]:
        kept = {"progress": self.progress, "evidence": self.evidence, "steering": self._steering()}
        return {name: buffer.read() for name, buffer in self.buffers.items()} | kept

    def restore(self, stored: Mapping[str, Any]) -> None:
        """Go on from a `state`, as files.py reads it back."""
        for name, buffer in self.buffers.items():
            values = as_structs(stored[name], buffer.dtype)
            if values.shape != buffer.shape:
                raise FoxrlError(f"The checkpoint's {name} does not match config.yaml. Undo any edit of that file.")
            buffer.write(values)
        self.progress[...] = as_structs(stored["progress"], PROGRESS)
        self.evidence[...] = as_structs(stored["evidence"], EVIDENCE)
        settings = self._settings.read()
        settings["reward"]["steering"] = as_structs(stored["steering"], DTYPES["Steering"])
        self._settings.write(settings)

    def _check_finite(self, states: Record, epoch: int) -> None:
        broken = np.flatnonzero(~np.isfinite(states["loss_sum"] + states["popart"]["scale"]))
        if len(broken):
            member, rate = self.members[broken[0]], self._settings.read()["learning_rate"][broken[0]]
            remedy = f"Lower agent.learning_rate (now {rate:g}) or agent.weight_decay."
            if member.reward.custom:
                remedy = f"Check that reward.custom is finite for every input, with no 0 divisor. Or: {remedy}"
            raise FoxrlError(f"The loss is not finite in epoch {epoch}, so training has stopped. {remedy}")
