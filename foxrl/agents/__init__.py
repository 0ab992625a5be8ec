"""The agent: its network, its loss and its greedy policy."""
