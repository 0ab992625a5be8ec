"""Bars: reading them, making them and cutting them by time."""
