"""The market simulator: bars in a backend's memory, costs, and the two kinds of account."""
