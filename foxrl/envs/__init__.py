"""The simulator as Gymnasium envs."""
