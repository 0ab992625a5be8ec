"""The forecast that both built-in strategies start from, and how it is traded (docs/agent.md).

| Module | Job |
|---|---|
| `context` | A market, its costs and the returns to forecast, as the kernels take them |
| `terms`, `regression`, `fitting` | What the regression may use; its fit from sums; the sums and forecasts |
| `blends`, `fading`, `odds` | Terms that matter as a whole; each effect's strength at the end of its past; chances |
| `pairs`, `slopes` | The inputs that a network starts on; what it adds, and how far it is trusted |
| `plan`, `steps`, `sizing` | What turns forecasts into orders; that of separate accounts, and of a shared one |
| `allocation`, `planned` | A shared account's weights; fitted jobs that trade by their plans |
| `usage` | Which inputs a plan uses, and the history that it needs |
"""
