import asyncio
import signal

from tidegate.cli import lifetime


def test_a_prompt_after_a_coroutine_can_still_be_interrupted():
    numbers = signal.SIGINT, signal.SIGTERM
    before = list(map(signal.getsignal, numbers))
    lifetime.run_async(asyncio.sleep(0))
    assert list(map(signal.getsignal, numbers)) == before
