"""Tidegate beside its rivals, in one run. `scripts/bench --help` lists the scenarios."""


class BenchmarkError(Exception):
    """The run cannot give an honest figure."""
