"""The agent behavior that every server implements. `js_sdk.mjs` has the JavaScript version.

The message `stream COUNT INTERVAL [FLAG...]` is answered with COUNT chunks, INTERVAL seconds apart. An interval of 0
yields to the event loop, and -1 does not. With the flag `wait`, the first chunk waits for the message `start`. With
`timestamps`, each chunk is the monotonic time of its write. Any other message is echoed.
"""

import asyncio
from time import monotonic_ns

_start_signals = asyncio.Semaphore(0)


def dispatch_message(text):
    """Release one waiting stream if `text` is `start`, and return whether `text` requests a stream."""
    if text == "start":
        _start_signals.release()
    return text.startswith("stream ")


async def generate_chunks(script):
    _, count_text, interval_text, *flags = script.split()
    interval = float(interval_text)
    use_timestamps = "timestamps" in flags
    if "wait" in flags:
        await _start_signals.acquire()
    for index in range(int(count_text)):
        yield f"{monotonic_ns()} " if use_timestamps else f"word{index} "
        if interval >= 0:
            await asyncio.sleep(interval)


def build_expected_chunks(chunk_count):
    return [f"word{index} " for index in range(chunk_count)]


def build_expected_text(chunk_count):
    return "".join(build_expected_chunks(chunk_count))
