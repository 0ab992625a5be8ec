"""A run's folder on disk: its lock and record, checkpoints, and the runs beside it."""
