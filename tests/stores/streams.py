"""Receives the events of replicas, from streams and from webhooks."""

import asyncio
import json

import aiohttp
from aiohttp import web

from a2a_async import TaskArtifactUpdateEvent
from a2a_async.testing import serve_app
from tests.stores.replica import TOKEN


class StreamReader:
    """`text` has the text of the artifact updates that `stream` has yielded."""

    def __init__(self, stream):
        self.stream = stream
        self.text = ""
        self._progress = asyncio.Event()
        self._task = asyncio.create_task(self._read_events())

    async def _read_events(self):
        try:
            async for event in self.stream:
                if isinstance(event, TaskArtifactUpdateEvent):
                    self.text += event.text
                    self._progress.set()
        finally:
            self._progress.set()

    async def wait_for_text(self):
        """Wait for more text or the end of the stream, and return this reader."""
        if not self._task.done():
            self._progress.clear()
            await asyncio.wait_for(self._progress.wait(), 30)
        return self

    async def wait_for_end(self):
        """Return the task when the stream has ended."""
        await asyncio.wait_for(self._task, 60)
        return self.stream.task


async def subscribe_after(url, task_id, event_id):
    """Return the id and content of each event of a subscription with `Last-Event-ID: event_id`."""
    headers = {"A2A-Version": "1.0", "A2A-Extensions": "urn:a2a-async:resume:1", "Last-Event-ID": event_id}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SubscribeToTask", "params": {"id": task_id}}
    async with aiohttp.request(
        "POST", url, json=body, headers={**headers, "Authorization": f"Bearer {TOKEN}"}
    ) as reply:
        frames = [
            dict(line.split(": ", 1) for line in frame.splitlines()) for frame in (await reply.text()).split("\n\n")
        ]
    return [[frame["id"], json.loads(frame["data"])["result"]] for frame in frames if "data" in frame]


def serve_receiver(handler):
    """Return a context manager that serves `handler` at /webhook, and yields the server's URL."""
    app = web.Application()
    app.router.add_post("/webhook", handler)
    return serve_app(app)


def is_consecutive(text):
    """Return whether `text` is the output of the skill `count`, with no number missing or repeated."""
    numbers = text.split()
    return numbers and numbers == [str(number) for number in range(len(numbers))]
