"""Everything that works only on POSIX systems: processes, signals, locks, file permissions and local sockets.

Each function is named for its purpose and not for its system call, so that a port has only this package to rewrite.

- No other package imports a POSIX-only module or calls a POSIX-only function. Ruff's `banned-api` rule checks that,
  but it cannot see methods such as `add_signal_handler` and `Path.chmod`, or arguments such as `start_new_session`.
- The exception is `upstream/process/sandbox/`, which exists only on Linux.
"""
