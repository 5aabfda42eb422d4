"""Tasks as clients see them. Each is a call that the gateway keeps running, under its own id."""
