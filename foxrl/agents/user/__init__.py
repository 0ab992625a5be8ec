"""The user's own strategies and features, which a study referees as it does the DQN (docs/strategies.md)."""
