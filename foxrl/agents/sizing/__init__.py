"""Policies that size positions by a forecast: as actions on separate accounts, or as a portfolio's weights."""
