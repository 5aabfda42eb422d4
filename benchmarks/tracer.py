"""`tidegate`, counting the frames that it enters between SIGUSR1 and SIGUSR2.

    python -m benchmarks.tracer REPORT [arguments of tidegate]

Each signal is answered by writing REPORT.
"""

import json
import signal
import sys
from collections import Counter
from pathlib import Path
from types import FrameType

import tidegate
from tidegate.cli import main

SOURCE = f"{Path(tidegate.__file__).parent}/"
report = Path(sys.argv.pop(1))
frames: Counter[str] = Counter()


def count(frame: FrameType, event: str, _: object) -> None:
    if event == "call" and frame.f_code.co_filename.startswith(SOURCE):
        frames[frame.f_code.co_filename.removeprefix(SOURCE)] += 1


def on_signal(number: int, _: object) -> None:
    sys.setprofile(count if number == signal.SIGUSR1 else None)
    (draft := report.with_suffix(".draft")).write_text(json.dumps(frames))
    draft.replace(report)
    frames.clear()


signal.signal(signal.SIGUSR1, on_signal)
signal.signal(signal.SIGUSR2, on_signal)
main()
