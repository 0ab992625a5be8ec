"""Training runs: configuration, the epoch loop, checkpoints, results and the diagnosis."""
