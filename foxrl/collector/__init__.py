"""A population of agents on one device: rollout, replay, learning and diagnostics."""
