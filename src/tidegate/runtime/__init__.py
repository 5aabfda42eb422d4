"""Turns a config into a running gateway, and keeps it running.

`build.py` wires every service into one `Runtime`, which is complete once it is built. `serving/` gives it listeners, a
control socket, signals, logs and workers.

- A reload builds first and swaps afterwards, so a bad config changes nothing. A running call keeps its own snapshot.
- A block or a deactivation also ends what is already running.
"""
