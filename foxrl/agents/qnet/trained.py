"""Trained networks: as arrays, and on a market's device, where they trade alone or as ensembles."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.qnet.evaluation import Evaluation, ForecastOffset
from foxrl.agents.qnet.network import Network
from foxrl.agents.strategy import Ensemble, Fitted, Task
from foxrl.data.bars import Floats
from foxrl.data.splits import bar_count, bars_by_part
from foxrl.files import as_structs
from foxrl.gpu_kernels.records import DTYPES, Record, fields_of
from foxrl.sim.copying import Integers, scatter
from foxrl.sim.market import Market
from foxrl.sim.simulator import Actions

PROGRESS = np.dtype(
    [("epochs", "i8"), ("best_epoch", "i8"), ("best_score", "f8"), ("best_popart", DTYPES["PopArt"])], align=True
)
# For each half of an agent's validation bars: its SlopeSums there, in the epoch that scored best on the other half.
# So the choice of an epoch does not flatter them.
EVIDENCE = np.dtype([("other_score", "f8"), ("sums", "f8", len(fields_of("SlopeSums")))])
# Each member costs a forward pass a bar, and averaging more of them changes little.
LARGEST_ENSEMBLE = 16
# Bounds the memory that one evaluation's curves take.
_BARS_AT_ONCE = 2**26


@dataclass(frozen=True, eq=False)
class TrainedAgents:
    """A row each. The fields' names are keys in checkpoints and shards."""

    weights: NDArray[np.float32]
    scaling: Record
    progress: Record  # PROGRESS
    evidence: Record  # EVIDENCE, as [agents, 2]

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, rows: Any) -> "TrainedAgents":
        return TrainedAgents(self.weights[rows], self.scaling[rows], self.progress[rows], self.evidence[rows])

    def best(self) -> NDArray[np.intp]:
        """The rows of the ensemble: those that scored best on the validation bars."""
        return np.sort(np.argsort(-self.progress["best_score"], kind="stable")[:LARGEST_ENSEMBLE])

    @staticmethod
    def of(weights: NDArray[np.float32], scaling: Record, poparts: Record) -> "TrainedAgents":
        """Networks that have no record of epochs."""
        progress = np.zeros(len(weights), PROGRESS)
        progress["best_popart"] = poparts
        return TrainedAgents(weights, scaling, progress, np.zeros((len(weights), 2), EVIDENCE))

    @staticmethod
    def joined(parts: Sequence["TrainedAgents"]) -> "TrainedAgents":
        return TrainedAgents(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))

    @staticmethod
    def read(arrays: Mapping[str, NDArray[Any]], prefix: str = "") -> "TrainedAgents":
        weights, scaling, progress = (arrays[prefix + name] for name in ("weights", "scaling", "progress"))
        evidence = arrays.get(f"{prefix}evidence", np.zeros((len(weights), 2), EVIDENCE))  # format 1 has none
        structs = zip((scaling, progress, evidence), (DTYPES["Scaling"], PROGRESS, EVIDENCE), strict=True)
        return TrainedAgents(weights, *(as_structs(*pair) for pair in structs))


class Networks(Fitted):
    def __init__(self, market: Market, network: Network, agents: TrainedAgents) -> None:
        super().__init__(market)
        self.network, self.agents = network, agents
        # [jobs, epochs, 2]: the validation score and the loss; NaN once an agent stops.
        self.epochs = np.zeros((len(agents), 0, 2), np.float32)
        self.buffers = [*map(market.backend.upload, (agents.weights, agents.progress["best_popart"], agents.scaling))]

    def decide(self, tasks: Sequence[Task]) -> Iterator[Actions]:
        for evaluation in self._finished(tasks):
            yield from evaluation.actions()

    def write(self, tasks: Sequence[Task], targets: Sequence[Integers]) -> None:
        waiting = iter(targets)
        for evaluation in self._finished(tasks):
            addresses = np.concatenate([next(waiting) for _ in evaluation.tasks])
            counts = np.concatenate([bars_by_part(task.window) for task in evaluation.tasks])
            scatter(evaluation.buffers["actions_out"], self.market.backend, addresses, counts)

    def offsets(self, tasks: Sequence[Task]) -> list[ForecastOffset]:
        """None, unless the networks add to a forecast."""
        return []

    def team(self, jobs: NDArray[np.intp]) -> Ensemble:
        return tuple(jobs[self.agents[jobs].best()].tolist())

    def history(self, jobs: NDArray[np.intp]) -> Floats:
        curves = self.epochs[jobs].astype(np.float64)
        training = np.isfinite(curves[..., 0]).sum(axis=0)
        return np.column_stack([np.nanmean(curves[:, training > 0], axis=0), training[training > 0]])

    def state(self, team: Ensemble) -> dict[str, NDArray[Any]]:
        return vars(self.agents[list(team)])

    def evaluation(self, tasks: Sequence[Task]) -> Evaluation:
        return Evaluation(self.market, self.network, self.buffers, tasks, True, self.offsets(tasks))

    def _finished(self, tasks: Sequence[Task]) -> Iterator[Evaluation]:
        at_once = max(_BARS_AT_ONCE // max((bar_count(task.window) for task in tasks), default=1), 1)
        for first in range(0, len(tasks), at_once):
            evaluation = self.evaluation(tasks[first : first + at_once])
            evaluation.run()
            yield evaluation
