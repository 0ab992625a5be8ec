"""From actions to figures, one verdict and a run's result files."""
