"""What earlier releases stored, brought to today's format as it is read. No other package knows an older one.

Each function takes a file's content, and gives it as the present format has it.
"""

from foxrl.migrations.checkpoints import checkpoint, shard
from foxrl.migrations.configs import RETIRED, config, record
from foxrl.migrations.policies import policy
from foxrl.migrations.states import live_state, paper_state

__all__ = ["RETIRED", "checkpoint", "config", "live_state", "paper_state", "policy", "record", "shard"]
