"""Which of nautilus's instruments a policy can trade, and in what units."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from nautilus_trader.cache import Cache
from nautilus_trader.model import BarType
from nautilus_trader.model.instruments import Instrument

from foxrl.errors import FoxrlError
from foxrl.sim.instruments import multiplier_of
from foxrl.store.policy import StoredPolicy


def checked_instruments(cache: Cache, bar_types: Mapping[str, BarType]) -> dict[str, Instrument]:
    found = {name: cache.instrument(one.instrument_id) for name, one in bar_types.items()}
    for name, instrument in found.items():
        if instrument is None:
            raise FoxrlError(
                f"nautilus has no instrument {bar_types[name].instrument_id}. Add it to the backtest, or have the "
                "node's instrument provider load it."
            )
        if instrument.is_inverse or instrument.get_cost_currency() != instrument.quote_currency:
            raise FoxrlError(f"{instrument.id} is not settled in its quote currency. Trade a linear contract.")
    if len(currencies := sorted({str(one.quote_currency) for one in found.values()})) > 1:
        raise FoxrlError(
            f"The instruments are quoted in {' and '.join(currencies)}, and a policy has one account. Give it those "
            "of one currency."
        )
    return found


def units_a_contract(stored: StoredPolicy, symbol: str, instrument: Instrument) -> float:
    """Give the policy's units for each of the instrument's. A run with no multiplier counts in units of the price."""
    known = next((one for one in stored.lead_ins if one.symbol == symbol), stored.lead_ins[0])
    trained = float(np.ravel(multiplier_of(stored.trading, replace(known, symbol=symbol), stored.feature_names))[-1])
    multiplier = float(instrument.multiplier)
    if trained not in (1, multiplier):
        raise FoxrlError(
            f"{instrument.id} has a multiplier of {multiplier:g}, and the run had {trained:g}. Trade that contract, or "
            f"train with env.multiplier={multiplier:g}."
        )
    return multiplier / trained
