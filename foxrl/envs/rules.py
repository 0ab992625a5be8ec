"""Settings as the kernels take them."""

from typing import NamedTuple

import numpy as np

from foxrl.envs.options import RewardOptions, TradingOptions
from foxrl.gpu_kernels.records import DIRECTIONS, DTYPES, Record, record


class Action(NamedTuple):
    direction: str
    size: float | None  # the signed share of equity wanted; None for Hold
    order: str
    stop: float


def decode_action(options: TradingOptions, action: int) -> Action:
    shape = (len(DIRECTIONS), len(options.sizes), len(options.orders), len(options.stops))
    direction, size, order, stop = map(int, np.unravel_index(action, shape))
    share = float(options.sizes[size])
    wanted = (None, share, -share if options.allow_short else 0.0, 0.0)[direction]
    return Action(DIRECTIONS[direction], wanted, options.orders[order], float(options.stops[stop]))


def head_actions(options: TradingOptions) -> list[int]:
    """The actions that differ in effect, other than Hold: Flat by each order type, then every Long and every Short."""
    per_direction = options.action_count // len(DIRECTIONS)
    flat = [3 * per_direction + order * len(options.stops) for order in range(len(options.orders))]
    return [*flat, *range(per_direction, (3 if options.allow_short else 2) * per_direction)]


def rules_record(options: TradingOptions) -> Record:
    heads = head_actions(options)
    return record(
        "Rules",
        cash=options.cash,
        take_profit=options.take_profit,
        limit_offset=options.limit_offset,
        lot=options.lot,
        sizes=options.sizes,
        stops=options.stops,
        is_limit=[order == "limit" for order in options.orders],
        b1=len(options.sizes),
        b2=len(options.orders),
        b3=len(options.stops),
        distances_in_sigma=options.distance_unit == "sigma",
        allow_short=options.allow_short,
        heads=len(heads),
        head_size=[decode_action(options, action).size for action in heads],
        head_action=heads,
    )


def costs_record(options: TradingOptions) -> Record:
    return record(
        "Costs",
        fee=options.fee,
        maker_fee=options.limit_fee,
        slippage=options.slippage,
        borrow_rate=options.borrow_rate,
    )


def reward_record(options: RewardOptions) -> Record:
    return record("RewardWeights", **{name: getattr(options, name) for name in DTYPES["RewardWeights"].names or ()})


def new_account(cash: float) -> Record:
    return record("Account", cash=cash, equity=cash, peak=cash)
