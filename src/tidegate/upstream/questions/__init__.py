"""The questions that a server asks during a call, and whom they are for."""
