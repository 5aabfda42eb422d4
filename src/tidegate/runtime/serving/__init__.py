"""What a gateway needs as a process: its HTTP listeners, control socket, signals, logs and workers.

Only the data folder's owner can open the control socket. Its verbs never change, as processes of two versions meet
during an upgrade. No secret reaches a log.
"""
