"""Counts of calls, under labels that no caller can multiply."""

from bisect import bisect_left

from tidegate.core.call import Subject

BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0)
MAX_SERIES = 5_000


class CallMetrics:
    def __init__(self) -> None:
        self.calls: dict[tuple[Subject | None, str], int] = {}
        """By what was called and how it ended."""
        self.durations: dict[str, list[float]] = {}
        """By server: a count for each bucket and for the rest, then the sum of seconds."""

    def observe(self, subject: Subject | None, outcome: str, seconds: float) -> None:
        if (key := (subject, outcome)) not in self.calls and subject:
            is_named = subject.kind in ("tool", "prompt") and len(self.calls) < MAX_SERIES
            key = subject if is_named else Subject(subject.server, subject.kind, "*"), outcome
        self.calls[key] = self.calls.get(key, 0) + 1
        if subject:
            if (row := self.durations.get(subject.server)) is None:
                row = self.durations[subject.server] = [0] * (len(BUCKETS) + 2)
            row[bisect_left(BUCKETS, seconds)] += 1
            row[-1] += seconds
