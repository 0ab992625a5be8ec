"""Trained networks whose action values are averaged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.qnet.network import Network, make_network
from foxrl.files import as_structs
from foxrl.gpu_kernels.backend import Backend, Buffer
from foxrl.gpu_kernels.records import ACCOUNT_FEATURES, DTYPES, Record
from foxrl.sim.observation import ObservationSpec
from foxrl.sim.options import TradingOptions

# Rows of some weights, PopArts and scaling.
Members = Sequence[int]


@dataclass(frozen=True, eq=False)
class Ensemble:
    network: Network
    weights: NDArray[np.float32]  # [members, parameters]
    poparts: Record  # [members]
    scaling: Record  # [inputs]

    def __len__(self) -> int:
        return len(self.weights)

    @staticmethod
    def empty(spec: ObservationSpec, trading: TradingOptions) -> "Ensemble":
        """Make one with no members, for a forecast that is traded alone."""
        network = make_network((), None, spec, trading)
        weights, poparts = np.zeros((0, network.parameters), np.float32), np.zeros(0, DTYPES["PopArt"])
        return Ensemble(network, weights, poparts, np.zeros(spec.padded_size - ACCOUNT_FEATURES, DTYPES["Scaling"]))

    def content(self) -> dict[str, Any]:
        hidden = self.network.widths[1:-1]
        return {"hidden": hidden, "weights": self.weights, "poparts": self.poparts, "scaling": self.scaling}

    @staticmethod
    def read(content: Mapping[str, Any], network: Network) -> "Ensemble":
        structs = as_structs(content["poparts"], DTYPES["PopArt"]), as_structs(content["scaling"], DTYPES["Scaling"])
        return Ensemble(network, content["weights"], *structs)


def upload(backend: Backend, ensembles: Sequence[Ensemble]) -> tuple[list[Buffer], list[Members]]:
    """Put ensembles of one shape on a device. Returns their weights, PopArts and scaling, and each one's rows."""
    distinct = list(dict.fromkeys(ensembles))
    stops = dict(zip(distinct, accumulate(map(len, distinct)), strict=True))
    arrays = zip(*((one.weights, one.poparts, np.tile(one.scaling, (len(one), 1))) for one in distinct), strict=True)
    rows: list[Members] = [range(stops[one] - len(one), stops[one]) for one in ensembles]
    return [backend.upload(np.concatenate(parts)) for parts in arrays], rows
