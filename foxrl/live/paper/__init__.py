"""Paper trading: simulated accounts that follow a growing file, and their journal."""
