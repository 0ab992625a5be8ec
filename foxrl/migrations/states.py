"""The states of live sessions and of paper journals."""

from foxrl.files import to_fields
from foxrl.migrations.policies import blank_memory, feature_states, with_literal_bars
from foxrl.migrations.structs import Content, struct_fields

_MAX_DELAY = 32


def live_state(content: Content, version: int, columns: int, delay: int) -> Content:
    """Upgrade one session's state: a file of `save_state`, or one of the accounts in a paper journal's state."""
    if version < 3:
        content = _live_state_3(content, columns, delay)
    if version < 4:
        content = _live_state_4(content)
    if version < 5:
        content = content | {"symbols": [*map(_with_group, content["symbols"])], "reported": False}
    return content


def paper_state(content: Content, version: int) -> Content:
    """Upgrade a paper journal's state, but for its accounts."""
    return content if version >= 5 else content | {"rows": None, "warnings": [], "symbols": {}}


def _live_state_4(content: Content) -> Content:
    content = content | {"symbols": [x | {"position": {"started": True} | x["position"]} for x in content["symbols"]]}
    if snapshot := content["totals"].get("snapshot"):
        snapshot = snapshot | {"peak": snapshot["equity"], "interest": 0.0, "is_closed_out": snapshot["equity"] <= 0}
        content = content | {"totals": content["totals"] | {"snapshot": snapshot}}
    return dict(with_literal_bars(content))


def _with_group(symbol: Content) -> Content:
    """No Leg had a group before format 5."""
    if "aim" not in (memory := symbol["position"].get("memory", {})):
        return symbol
    return symbol | {"position": symbol["position"] | {"memory": memory | {"group": 0}}}


def _live_state_3(content: Content, columns: int, delay: int) -> Content:
    if "symbols" not in content:
        *delayed, due = content.get("orders", [0])
        orders = {"delayed": delayed + [0] * (_MAX_DELAY - len(delayed)), "due": due}
        position = {"account": content["account"], "orders": orders, "action": content["action"]}
        return {"symbols": [_symbol(content["symbol"], content, columns, position)], "totals": {}}
    symbols = []
    for name, own in content["symbols"].items():
        holding, weights = (
            struct_fields(own["holding"], "holding"),
            [None] * (delay - len(own["weights"])) + own["weights"],
        )
        position = {key: holding[key] for key in ("account", "wanted", "waits")}
        position |= {"started": holding["row"] >= 0, "weights": weights, "memory": struct_fields(own["leg"], "leg")}
        symbols.append(_symbol(name, own | {"ends_day": True}, columns, position))
    return {
        "symbols": symbols,
        "totals": {"cash": content["cash"], "snapshot": struct_fields(content["standing"], "standing")},
    }


def _symbol(name: str, old: Content, columns: int, position: Content) -> Content:
    (state,) = feature_states([old.get("memory") or blank_memory(len(old["times_ns"]), columns)], columns)
    history = {"symbol": name, "times_ns": old["times_ns"], "bars": old["bars"], "ends_day": old.get("ends_day", False)}
    return history | {"features": to_fields(state), "position": position}
