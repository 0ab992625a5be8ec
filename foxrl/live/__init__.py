"""A stored policy in use: bar by bar, on paper, or exported."""
