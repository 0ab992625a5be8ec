"""A module for each command, and what they share to get from overrides to checked bars."""
