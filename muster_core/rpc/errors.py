"""How a call fails without an answer. A command can catch this without importing any stub."""


class Unavailable(Exception):
    """No answer came. The request may or may not have been carried out."""
