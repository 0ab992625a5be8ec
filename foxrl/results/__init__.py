"""From actions to metrics, one verdict and a run's result files."""
