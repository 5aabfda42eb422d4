"""Runs a gateway as a process: its listeners, control socket, signals, logs and workers.

`serve.py`, `on_demand.py` and `stdio.py` are the three ways to run one.

- Only the data folder's owner can open the control socket.
- The socket's verbs never change, since processes of two versions meet during an upgrade.
- No secret reaches a log.
- Commands that only talk to a gateway import `control_socket.py`, `logs.py` and `signals.py`, so those stay light.
"""
