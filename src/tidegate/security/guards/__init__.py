"""The checks on a call, one to a file. Each is a function from a `GuardContext` to a verdict."""
