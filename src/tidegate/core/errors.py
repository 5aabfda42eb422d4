"""The error that a person caused and can mend."""


class UserError(Exception):
    """A problem that is shown as its message alone, with no traceback. The message names the cause and the remedy."""
