"""The config's keys, and overrides of them."""
