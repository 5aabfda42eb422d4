"""Runs `tidegate serve --workers N`: replicas on one port, under a supervisor process.

Without a cache, the supervisor also carries the workers' messages and counts their rate limits.

- The supervisor never blocks on a worker.
- A replacement worker gets the config that is in force, and not the file as it is by then.
- A worker stops when its supervisor dies.
"""
