"""Drives `@ag-ui/client` in a Node.js process."""

import asyncio
import json
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from tests.support import find_node


@dataclass
class Run:
    """What the client received in one run, and its messages, state and open interrupts afterwards."""

    events: list
    messages: list
    state: object
    interrupts: list
    warnings: list
    result: object = None
    error: str | None = None

    def get_contents(self, role="assistant"):
        return [message["content"] for message in self.messages if message["role"] == role and "content" in message]

    def get_tool_calls(self):
        calls = [call for message in self.messages for call in message.get("toolCalls", [])]
        return [(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in calls]

    def get_events(self, event_type):
        return [event for event in self.events if event["type"] == event_type]

    def build_resume(self, *payloads):
        pairs = zip(self.interrupts, payloads, strict=True)
        return [{"interruptId": item["id"], "status": "resolved", "payload": payload} for item, payload in pairs]

    def build_cancellation(self):
        return [{"interruptId": item["id"], "status": "cancelled"} for item in self.interrupts]


class Thread:
    """One HttpAgent in the Node.js process."""

    def __init__(self, process):
        self.id = str(uuid4())
        self._process = process

    async def try_run(self, url, content=None, **parameters):
        command = {"url": f"{url}/ag-ui", "threadId": self.id, **parameters}
        if content is not None:
            command["content"] = content
        print(json.dumps(command), file=self._process.stdin, flush=True)
        return Run(**json.loads(await asyncio.to_thread(self._process.stdout.readline)))

    async def run_agent(self, url, content=None, **parameters):
        """Run the agent, and check that the client accepted every event."""
        run = await self.try_run(url, content, **parameters)
        assert (run.error, run.warnings) == (None, [])
        return run


@contextmanager
def start_client_process():
    command = [find_node(), Path(__file__).with_name("client.mjs")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            yield process
        finally:
            process.kill()
