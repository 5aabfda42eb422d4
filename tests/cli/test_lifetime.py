import asyncio
import signal

from tidegate.runtime.serving import signals


def test_a_prompt_after_a_coroutine_can_still_be_interrupted():
    numbers = signal.SIGINT, signal.SIGTERM
    before = list(map(signal.getsignal, numbers))
    signals.run_async(asyncio.sleep(0))
    assert list(map(signal.getsignal, numbers)) == before
