"""The forecast that both built-in strategies start from (docs/agent.md).

| Module | Job |
|---|---|
| `context` | A market, its costs and the returns to forecast, as the kernels take them |
| `terms`, `sums`, `regression`, `fitting` | What the regression may use; its sums; its fit from them; the forecasts |
| `blends` | Terms that matter as a whole |
| `by_symbol` | Effects that differ between the symbols of a shared account |
| `pairs`, `residual` | The inputs that a network starts on; what it adds, and how far it is trusted |
"""
