"""A trained policy outside training: stored, stepped bar by bar, and exported."""
