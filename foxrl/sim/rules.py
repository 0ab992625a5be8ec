"""What an action means, and settings as the kernels take them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from foxrl.gpu_kernels.records import DIRECTIONS, Record, names_of, record
from foxrl.sim.costs import flat_costs
from foxrl.sim.market import MarketData
from foxrl.sim.options import TradingOptions

HOLD, LONG, SHORT, FLAT = map(DIRECTIONS.index, ("hold", "long", "short", "flat"))


class Action(NamedTuple):
    direction: str
    size: float | None  # the signed share of equity wanted; None for Hold
    order: str
    stop: float


def _shape(options: TradingOptions) -> tuple[int, ...]:
    return len(DIRECTIONS), len(options.sizes), len(options.orders), len(options.stops)


def encode_action(options: TradingOptions, direction: ArrayLike, size: ArrayLike = 0, order: int = 0) -> NDArray:
    """Make actions of places in DIRECTIONS, `sizes` and `orders`, with the first of the stops."""
    places = np.asarray(direction), np.asarray(size), order, 0
    return np.asarray(np.ravel_multi_index(places, _shape(options)), np.int32)


def decode_action(options: TradingOptions, action: int) -> Action:
    direction, size, order, stop = map(int, np.unravel_index(action, _shape(options)))
    share = float(options.sizes[size])
    wanted = (None, share, -share if options.allow_short else 0.0, 0.0)[direction]
    return Action(DIRECTIONS[direction], wanted, options.orders[order], float(options.stops[stop]))


def closing_action(options: TradingOptions) -> int:
    """Give the action Flat, by a market order if there is one."""
    return int(encode_action(options, FLAT, order=options.orders.index(options.surest_order)))


def head_actions(options: TradingOptions) -> list[int]:
    """List the actions that differ in effect, but for Hold: Flat by each order type, then every Long and Short."""
    flat = [int(encode_action(options, FLAT, order=order)) for order in range(len(options.orders))]
    return [*flat, *range(encode_action(options, LONG), encode_action(options, FLAT if options.allow_short else SHORT))]


def rules_record(options: TradingOptions) -> Record:
    heads = head_actions(options)
    return record(
        "Rules",
        cash=options.cash,
        take_profit=options.take_profit,
        limit_offset=options.limit_offset,
        max_drawdown=options.max_drawdown,
        sizes=options.sizes,
        stops=options.stops,
        is_limit=[order == "limit" for order in options.orders],
        n_sizes=len(options.sizes),
        n_order_types=len(options.orders),
        n_stops=len(options.stops),
        distances_in_sigma=options.distance_unit == "sigma",
        allow_short=options.allow_short,
        delay=options.delay,
        fills_at_close=options.fill == "close",
        flat_overnight=options.flat_overnight,
        stop_fill=names_of("StopFill").index(options.stop_fill),
        heads=len(heads),
        head_size=[decode_action(options, action).size for action in heads],
        head_action=heads,
    )


def simulation(market: MarketData, trading: TradingOptions) -> dict[str, Record]:
    """Give the three fields with which the arguments of every kernel that trades begin."""
    return {"rules": rules_record(trading), "costs": flat_costs(trading), "market": market.record(trading)}


def new_account(cash: float) -> Record:
    return record("Account", cash=cash, equity=cash, peak=cash)
