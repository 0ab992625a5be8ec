"""A network of action values and its greedy policy: what the built-in strategies give, and a run stores."""
