"""The Python API: the gateway's tools for a program, and for the model that it talks to."""
