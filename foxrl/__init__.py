"""Reinforcement-learning trading agents on price bars."""

__version__ = "0.1.0"
