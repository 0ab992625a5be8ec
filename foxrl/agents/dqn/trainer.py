"""One population's epochs: train, score on the validation bars, keep each agent's best weights, stop it early."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.dqn.collector import Collector, Learner
from foxrl.agents.dqn.options import TrainOptions
from foxrl.agents.dqn.population import AgentSpec
from foxrl.agents.forecast.context import ForecastContext
from foxrl.agents.forecast.residual import Residual, ResidualForecasts, added_sharpe
from foxrl.agents.qnet.ensemble import Ensemble
from foxrl.agents.qnet.evaluation import Evaluation, Task, as_trained
from foxrl.agents.qnet.network import Network
from foxrl.agents.run_stats import Progress
from foxrl.data.splits import Rows, Window, bar_count, in_pieces
from foxrl.errors import FoxrlError
from foxrl.files import as_structs
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import DTYPES, Record, fields_of
from foxrl.stats.metrics import sharpe_from_sums

# Validation bars are scored in pieces of about this length, side by side, each with a fresh account.
_PIECE_BARS = 1024
PROGRESS = np.dtype(
    [("epochs", "i8"), ("best_epoch", "i8"), ("best_score", "f8"), ("best_popart", DTYPES["PopArt"])], align=True
)
# For each half of an agent's validation bars: its SlopeSums there, in the epoch that scored best on the other half.
# So the choice of an epoch does not flatter them.
EVIDENCE = np.dtype([("other_score", "f8"), ("sums", "f8", len(fields_of("SlopeSums")))])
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

    def ensemble(self, network: Network) -> Ensemble:
        return Ensemble(network, self.weights, self.progress["best_popart"].copy(), self.scaling[0])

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
    score: NDArray[np.float64]  # by which the epoch is chosen. It is a Sharpe ratio a bar, as are the next
    sharpes: list[NDArray[np.float64]]  # on the validation bars and then on the training bars, as far as scored
    validation_sums: Record | None  # ReturnSums
    passes: NDArray[np.float64]
    transitions: int
    training_seconds: float
    scoring_seconds: float


class Trainer:
    """An epoch is scored by what the agents add to their forecasts or, with `by_profit`, by their Sharpe ratios."""

    def __init__(
        self,
        context: ForecastContext,
        learner: Learner,
        members: Sequence[AgentSpec],
        options: TrainOptions,
        score_training: bool = False,
        by_profit: bool = True,
    ) -> None:
        self.options, self.members = options, tuple(members)
        self.collector = Collector(context.market, learner, members, options.diagnostics)
        backend, network, buffers = context.backend, learner.shape.network, self.collector.population.buffers
        self.progress = np.zeros(len(members), PROGRESS)
        self.progress["best_score"] = -np.inf
        self.evidence = np.zeros((len(members), 2), EVIDENCE)
        self.evidence["other_score"] = -np.inf
        self._best_weights = backend.zeros(buffers["weights"].shape, np.float32)
        self._epoch_steps = np.array([member.epoch_steps for member in members])
        self._passes_an_epoch = self._epoch_steps * learner.shape.envs / self.collector.population.decisions

        self._poparts = backend.zeros(len(members), "PopArt")
        # The policy is the target network: an average of recent weights, with less of the last batches' noise.
        policy, self._by_profit = (buffers["target_weights"], self._poparts, buffers["scaling"]), by_profit
        tasks = self._tasks(score_training) if score_training or by_profit else []
        self._scoring = Evaluation(context.market, context.trading, network, policy, tasks) if tasks else None
        residuals = [
            Residual((row,), context.period(member.validation), member.signals)
            for row, member in enumerate(members)
            if member.signals
        ]
        self._residuals = ResidualForecasts(context, network, policy, residuals) if residuals else None

    def _tasks(self, with_training: bool) -> list[Task]:
        """Put each agent on its validation bars, and then perhaps on as many of its training bars."""
        scored = [(row, member, member.validation) for row, member in enumerate(self.members)]
        if with_training:
            scored += [(row, member, _latest(member.train, bar_count(window))) for row, member, window in scored]
        pieces = {window: in_pieces(window, _PIECE_BARS) for window in {window for _, _, window in scored}}
        return [Task((row,), pieces[window], one.signals, as_trained(one.drift)) for row, one, window in scored]

    @property
    def active(self) -> NDArray[np.bool_]:
        options, epochs = self.options, self.progress["epochs"]
        active = epochs < options.epochs
        if options.patience:
            active &= epochs - self.progress["best_epoch"] < options.patience
        if options.max_passes is not None:
            active &= epochs * self._passes_an_epoch < options.max_passes
        return np.asarray(active)

    def run_epoch(self, on_chunk: Progress | None = None) -> Epoch:
        active, progress, started = self.active, self.progress, time.perf_counter()
        readout = self.collector.run_epoch(self._epoch_steps * active, on_chunk)
        trained = time.perf_counter()
        progress["epochs"] += active
        number = int(progress["epochs"][active].max())
        self._check_finite(readout["state"], number)

        self._poparts.write(readout["state"]["popart"])
        score, sharpes, sums = np.zeros(len(active)), [], None
        if self._scoring:
            self._scoring.run(np.resize(active, len(self._scoring.tasks)))
            totals = self._scoring.totals().reshape(-1, len(active))[:, active]
            sharpes = list(sharpe_from_sums(np.maximum(totals["count"], 2), totals["sum"], totals["square"]))
            sums = totals[0]
        if self._residuals:
            score[active] = self._weigh(self._residuals, active)
        if self._by_profit:
            score[active] = sharpes[0]
        better = np.flatnonzero(active & (score > progress["best_score"]))
        self._best_weights.copy_rows(self.collector.population.buffers["target_weights"], better)
        progress["best_score"][better], progress["best_epoch"][better] = score[better], progress["epochs"][better]
        progress["best_popart"][better] = readout["state"]["popart"][better]
        return Epoch(
            number,
            readout[active],
            score[active],
            sharpes,
            sums,
            (progress["epochs"] * self._passes_an_epoch)[active],
            int(self._epoch_steps[active].sum()) * self.collector.learner.shape.envs,
            trained - started,
            time.perf_counter() - trained,
        )

    def _weigh(self, residuals: ResidualForecasts, active: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Measure what each active agent adds to its forecast on the validation bars."""
        residuals.run(active)
        halves, evidence = residuals.halves(active), self.evidence[active]
        others = added_sharpe(halves)[:, ::-1]
        better = others > evidence["other_score"]
        evidence["other_score"][better], evidence["sums"][better] = others[better], halves[better]
        self.evidence[active] = evidence
        return added_sharpe(halves.sum(axis=1))

    def best(self) -> TrainedAgents:
        scaling = self.collector.population.buffers["scaling"].read().copy()
        return TrainedAgents(self._best_weights.read().copy(), scaling, self.progress.copy(), self.evidence.copy())

    @property
    def buffers(self) -> dict[str, Buffer]:
        """Give all that one epoch hands to the next, besides `progress` and `evidence`."""
        return self.collector.state | {"best_weights": self._best_weights}

    def state(self) -> dict[str, NDArray[Any]]:
        kept = {"progress": self.progress, "evidence": self.evidence}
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

    def _check_finite(self, states: Record, epoch: int) -> None:
        broken = np.flatnonzero(~np.isfinite(states["loss_sum"] + states["popart"]["scale"]))
        if len(broken):
            member = self.members[broken[0]]
            remedy = f"Lower agent.learning_rate (now {member.agent.learning_rate:g}) or agent.weight_decay."
            if member.reward.custom:
                remedy = f"Check that reward.custom is finite for every input, with no 0 divisor. Or: {remedy}"
            raise FoxrlError(f"The loss is not finite in epoch {epoch}, so training has stopped. {remedy}")


def _latest(window: Window, bars: int) -> Window:
    """Take about that many bars from the end of the window."""
    share = min(bars / bar_count(window), 1.0)
    return tuple(Rows(rows.series, rows.stop - round(rows.bars * share), rows.stop) for rows in window)
