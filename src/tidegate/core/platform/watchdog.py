"""A script that stops the servers' process groups when the gateway is gone, even after `kill -9`.

It reads `+GROUP` and `-GROUP` lines from a pipe, which the kernel closes however the gateway ends. It runs with `python
-I -S`, so it can import only the standard library.
"""

import os
import signal
import sys
import time

GRACE_SECONDS = 1.0


def signal_group(group: int, signum: int) -> bool:
    """Signal every process of a group, and return whether there was any. Signal 0 only tests for that."""
    try:
        os.killpg(group, signum)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def main() -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    groups = {group for group in groups if signal_group(group, signal.SIGTERM)}
    deadline = time.monotonic() + GRACE_SECONDS
    while groups and time.monotonic() < deadline:
        time.sleep(0.02)
        groups = {group for group in groups if signal_group(group, 0)}
    for group in groups:
        signal_group(group, signal.SIGKILL)


if __name__ == "__main__":
    main()
