"""A store listener that a test can wait on."""

import asyncio


class RecordingListener:
    """Queues each notification as `("append", task_id)` or `("signal", topic)`."""

    def __init__(self):
        self.calls = asyncio.Queue()

    def on_append(self, task_id):
        self.calls.put_nowait(("append", task_id))

    def on_signal(self, topic):
        self.calls.put_nowait(("signal", topic))

    async def wait_for_call(self, *expected):
        """Wait for the notification `expected`, and return those that preceded it."""
        preceding = []
        async with asyncio.timeout(20):
            while (call := await self.calls.get()) != expected:
                preceding.append(call)
        return preceding
