"""Trained agents as arrays, with the evidence for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.qnet.ensemble import Ensemble
from foxrl.agents.qnet.network import Network
from foxrl.files import as_structs
from foxrl.gpu_kernels.records import DTYPES, Record, fields_of

PROGRESS = np.dtype(
    [("epochs", "i8"), ("best_epoch", "i8"), ("best_score", "f8"), ("best_popart", DTYPES["PopArt"])], align=True
)
# For each half of an agent's validation bars: its SlopeSums there, in the epoch that scored best on the other half.
# So the choice of an epoch does not flatter them.
EVIDENCE = np.dtype([("other_score", "f8"), ("sums", "f8", len(fields_of("SlopeSums")))])
# Each member costs a forward pass a bar, and averaging more of them changes little.
LARGEST_ENSEMBLE = 16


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
        return self[np.sort(np.argsort(-self.progress["best_score"], kind="stable")[:LARGEST_ENSEMBLE])]

    def ensemble(self, network: Network) -> Ensemble:
        return Ensemble(network, self.weights, self.progress["best_popart"].copy(), self.scaling[0])

    @staticmethod
    def joined(parts: Sequence["TrainedAgents"]) -> "TrainedAgents":
        return TrainedAgents(*(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])))

    @staticmethod
    def read(content: Mapping[str, NDArray[Any]]) -> "TrainedAgents":
        types = {"scaling": DTYPES["Scaling"], "progress": PROGRESS, "evidence": EVIDENCE}
        return TrainedAgents(content["weights"], *(as_structs(content[name], kind) for name, kind in types.items()))
