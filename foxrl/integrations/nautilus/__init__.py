"""Any policy as a nautilus_trader strategy (docs/nautilus.md)."""

from importlib.util import find_spec

if find_spec("nautilus_trader") is None:
    raise ImportError("nautilus_trader is missing. Run `pip install nautilus_trader` (foxrl's extra nautilus).")

from foxrl.integrations.nautilus.config import PolicyStrategyConfig
from foxrl.integrations.nautilus.strategy import PolicyStrategy

__all__ = ["PolicyStrategy", "PolicyStrategyConfig"]
