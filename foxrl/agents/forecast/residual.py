"""What networks add to the forecast, and how far bars that they have not seen bear it out."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.agents.forecast.context import ForecastContext, Period
from foxrl.agents.qnet.ensemble import Members
from foxrl.agents.qnet.heads import heads_of
from foxrl.agents.qnet.network import Network
from foxrl.data.bars import Floats
from foxrl.gpu_kernels.backend import Buffer
from foxrl.gpu_kernels.records import CONSTANTS, DTYPES, WARP, fields_of, record

SUMS = fields_of("SlopeSums")
_STRETCHES, _THREADS = 8, CONSTANTS["TILE_THREADS"]
_TORCH_ROWS = 2**16
# Before the evidence, a network's slope is worth nothing at these odds, and otherwise about what it says.
_ODDS, _TRUSTS = 4.0, np.linspace(0.1, 2.0, 20)
_TRUST_PRIOR = np.exp(-0.5 * ((_TRUSTS - 0.8) / 0.5) ** 2)


class Residual(NamedTuple):
    members: Members
    period: Period
    signals: int  # the address of the forecast that they add to


class ResidualForecasts:
    """The networks' slopes, run as often as the weights change. `networks` are the weights, PopArts and scaling."""

    def __init__(
        self, context: ForecastContext, network: Network, networks: Sequence[Buffer], residuals: Sequence[Residual]
    ) -> None:
        backend, self._context, self._network, self._residuals = context.backend, context, network, residuals
        self._starts = np.cumsum([0, *(one.period.bars for one in residuals)])
        self.buffers = dict(zip(("weights", "poparts", "scaling"), networks, strict=True))
        self.buffers["slopes"] = backend.zeros(int(self._starts[-1]), np.float32)
        self.addresses = (self.buffers["slopes"].address + 4 * self._starts[:-1]).tolist()
        firsts = np.cumsum([0, *(len(one.members) for one in residuals)])
        table = np.zeros(len(residuals), DTYPES["Residual"])
        table["period"] = context.period_records([one.period for one in residuals])
        table["signals"], table["slopes"] = [one.signals for one in residuals], self.addresses
        table["first_member"], table["members"] = firsts[:-1], np.diff(firsts)
        self.buffers["residuals"] = backend.upload(table)
        self.buffers["members"] = backend.upload(np.array([job for one in residuals for job in one.members], np.int32))
        if network.trunk:
            self.buffers["observations_out"] = backend.zeros((int(self._starts[-1]), network.observations), np.float32)
        self._module = backend.module("forecast/residual.cu")

    def run(self, wanted: NDArray[np.bool_] | None = None) -> None:
        chosen = np.arange(len(self._residuals)) if wanted is None else np.flatnonzero(wanted)
        bars = np.diff(self._starts)[chosen]
        pieces = np.column_stack([chosen, np.zeros_like(bars), bars])
        kernel = "observe_residuals" if self._network.trunk else "read_slopes"
        self._launch(kernel, self._context.record, pieces, -(-bars.max(initial=0) // CONSTANTS["SLOPE_ROWS"]), _THREADS)
        if self._network.trunk:
            self._run_with_torch(chosen)

    @cached_property
    def _stretches(self) -> NDArray[np.intp]:
        """Cut each period into Pieces, as [residuals, _STRETCHES, 3]."""
        first, stop = np.array([(one.period.first, one.period.stop) for one in self._residuals]).T
        ends = np.linspace(first, stop, _STRETCHES + 1, axis=1).astype(int)
        return np.stack(np.broadcast_arrays(np.arange(len(ends))[:, None], ends[:, :-1], ends[:, 1:]), axis=-1)

    def halves(self, wanted: NDArray[np.bool_]) -> Floats:
        """Sum over every other stretch of each period, and over the rest, as [wanted residuals, 2, SUMS]."""
        pieces = self._stretches[wanted].reshape(-1, 3)
        sums = self._context.backend.zeros((len(pieces), len(SUMS)), np.float64)
        self._launch("sum_slopes", self._context.with_returns, pieces, 1, WARP, sums_out=sums)
        return np.asarray(sums.read().reshape(-1, _STRETCHES // 2, 2, len(SUMS)).sum(axis=1))

    def _launch(
        self,
        kernel: str,
        context: np.ndarray,
        pieces: NDArray[np.intp],
        blocks_a_piece: int,
        threads: int,
        **more: Buffer,
    ) -> None:
        self.buffers["pieces"] = self._context.backend.upload(pieces.astype(np.int32).view(DTYPES["Piece"]))
        job = record("SlopeJob", context=context, network=self._network.record(), **self.buffers, **more)
        job["blocks_a_piece"] = blocks_a_piece
        self._module.launch(kernel, job, int(len(pieces) * blocks_a_piece), threads)
        self._context.backend.synchronize()

    def _run_with_torch(self, chosen: NDArray[np.intp]) -> None:
        import torch

        observations, slopes, weights = (
            self.buffers[name].tensor() for name in ("observations_out", "slopes", "weights")
        )
        sizes = heads_of(self._context.trading).sizes
        fit = torch.from_numpy((sizes - sizes.mean()) / (len(sizes) * sizes.var())).to(slopes)
        scales = torch.from_numpy(self.buffers["poparts"].read()["scale"].copy()).to(slopes)
        for index in chosen:
            members = list(self._residuals[index].members)
            for first in range(self._starts[index], self._starts[index + 1], _TORCH_ROWS):
                rows = slice(first, min(first + _TORCH_ROWS, self._starts[index + 1]))
                with torch.no_grad():
                    outputs = self._network.forward(weights[members], observations[rows].expand(len(members), -1, -1))
                    slopes[rows] = (outputs[..., : len(fit)] @ fit * scales[members, None]).mean(0)


class _Regression(NamedTuple):
    """A regression of the forecast's error on the slope, each about its mean. The last three are sums."""

    bars: Floats
    centre: Floats
    square: Floats
    product: Floats
    noise: Floats  # the variance of `product`


def _fit(sums: Floats) -> _Regression:
    count, g, gg, e, ge, aa, ab, bb = np.moveaxis(sums, -1, 0)
    centre = g / np.maximum(count, 1)
    square, noise = np.maximum(gg - centre * g, 0), aa - 2 * centre * ab + centre**2 * bb
    return _Regression(count, centre, square, ge - centre * e, np.maximum(noise, 0.25 * square))


def added_sharpe(sums: Floats) -> Floats:
    """Estimate the Sharpe ratio a bar of trading the slopes, before costs. Being too timid earns no credit."""
    fit = _fit(sums)
    root = np.sqrt(np.maximum(fit.square * fit.bars, 1e-30))
    timid = np.sqrt(
        np.maximum(2 * _TRUSTS[-1] * fit.product - _TRUSTS[-1] ** 2 * fit.square, 0) / np.maximum(fit.bars, 1)
    )
    return np.asarray(np.where(fit.product > _TRUSTS[-1] * fit.square, timid, fit.product / root))


class Trust(NamedTuple):
    times: float  # that the slope counts
    centre: float
    size: float  # the std of the slope, once trusted
    probability: float
    is_given: bool = False  # by the user, and above zero


NO_TRUST = Trust(0.0, 0.0, 0.0, 0.0)


def trust_in(sums: Floats, given: float | None = None) -> Trust:
    """Give the posterior trust, from some stretches' SUMS. It is zero unless the evidence favours the network."""
    fit = _fit(sums.reshape(-1, len(SUMS)))
    count, square, product, noise = (float(one.sum()) for one in (fit.bars, *fit[2:]))
    if square <= 1e-12 * count:
        # With no bars there was no forecast either, so the networks are all that there is.
        return Trust(given or 0.0, 0.0, 0.0 if count else given or 0.0, 0.0 if count else np.nan, bool(given))
    logs = (_TRUSTS * product - 0.5 * _TRUSTS**2 * square) * square / noise
    odds = np.exp(logs - (top := max(logs.max(), 0))) * _TRUST_PRIOR / _TRUST_PRIOR.sum()
    odds /= odds.sum() + _ODDS * np.exp(-top)
    if given is not None:
        return Trust(given, 0.0, given * np.sqrt(square / count), float(odds.sum()), bool(given))
    times = float(odds @ _TRUSTS) if odds.sum() > 0.5 else 0.0
    return Trust(times, float(fit.centre @ fit.bars / count), times * np.sqrt(square / count), float(odds.sum()))
