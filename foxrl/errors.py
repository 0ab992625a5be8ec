"""The one exception that users are meant to see."""


class FoxrlError(ValueError):
    """Bad input or configuration. The message names the cause and the remedy; commands print it and exit with 2."""
