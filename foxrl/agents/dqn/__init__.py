"""The DQN: a population of agents on one device, with its rollout, replay, learners and diagnostics."""
