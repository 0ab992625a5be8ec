"""How the network's heads, each a position to have, stand for the actions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from foxrl.sim.options import TradingOptions
from foxrl.sim.rules import decode_action, head_actions


class Heads(NamedTuple):
    actions: NDArray[np.int32]  # by head
    sizes: NDArray[np.float32]  # by head
    of_action: NDArray[np.int64]  # by action; 0 for Hold, which has no head
    is_hold: NDArray[np.bool_]  # by action

    def q_values(self, values: NDArray[np.float32], position: float) -> NDArray[np.float32]:
        """Give each action's value. One that trades nothing has that of the best head of the present size, or -inf."""
        stays = self.sizes == np.float32(position)
        hold = values.max(where=stays, initial=-np.inf)
        return np.where(self.is_hold | stays[self.of_action], hold, values[self.of_action])


def heads_of(trading: TradingOptions) -> Heads:
    actions = head_actions(trading)
    decoded = [decode_action(trading, action) for action in range(trading.action_count)]
    flat = {order: head for head, order in enumerate(trading.orders)}
    return Heads(
        np.array(actions, np.int32),
        np.array([decoded[action].size for action in actions], np.float32),
        np.array(
            [actions.index(index) if one.size else flat[one.order] for index, one in enumerate(decoded)], np.int64
        ),
        np.array([one.size is None for one in decoded]),
    )
