"""The error that a person caused and can mend."""

ERROR_PREFIX = "error: "
"""What the command prints before a `UserError`. A process that quotes another's error removes it."""


class UserError(Exception):
    """A problem that is shown as its message alone, with no traceback. The message names the cause and the remedy."""
