"""The trading rules as Python sees them: Gymnasium envs and the backtest."""
