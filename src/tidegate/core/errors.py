"""The error that a person caused and can mend."""


class UserError(Exception):
    """Shown as its message alone, which names the cause and the remedy, with no traceback."""
