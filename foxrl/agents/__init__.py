"""Strategies: what learns from some bars and decides on others."""
