"""An agent with a skill for each behavior, and the helpers that its tests share."""

import asyncio
import json
from contextlib import asynccontextmanager

import aiohttp

from a2a_async import (
    Agent,
    AuthRequired,
    Failed,
    InputRequired,
    Limits,
    Rejected,
    Retry,
    Task,
    TaskArtifactUpdateEvent,
    TaskStatusUpdateEvent,
)

PROTOCOLS = ["1.0", "rest", "0.3", "plain"]
FAST_RETRY = Retry(first_delay=0.001, max_delay=0.01)
SECRET = "long-enough-to-be-a-secret"


def build_limits(**values):
    return Limits(**{"shutdown_grace": 0, **values})


class ScriptedAgent(Agent):
    """The skill `driven` runs the queued `commands`: it writes text, awaits a function, and returns on None."""

    def __init__(self, **settings):
        super().__init__("ScriptedAgent", "Runs scripted commands", **settings)
        self.commands = asyncio.Queue()
        self.run_count = 0
        self.started = asyncio.Event()
        self.cancelled = asyncio.Event()
        self.skill(self.echo_parts, id="echo")
        self.skill(self.write_numbers, id="count")
        self.skill(self.request_input, id="ask")
        self.skill(self.return_outcome, id="end")
        self.skill(self.run_commands, id="driven")
        self.skill(self.reply_directly, id="greet", direct=True)

    async def echo_parts(self, task):
        """Return the message's parts."""
        self.run_count += 1
        return task.message.parts

    async def write_numbers(self, task):
        self.run_count += 1
        for number in range(int(task.message.text)):
            if number % 10 == 0:
                await task.progress(f"at {number}", number % 100)
                await task.emit("TICK", {"n": number})
            await task.write(f"{number}é ")

    async def request_input(self, task):
        self.run_count += 1
        task.saved["turns"] = task.saved.get("turns", 0) + 1
        await task.write(f"[{task.message.text}]")
        return None if task.message.text == "stop" else InputRequired(f"After {task.saved['turns']}?")

    async def return_outcome(self, task):
        if task.message.text == "raise":
            raise RuntimeError("the password is hunter2")
        return {"fail": Failed, "reject": Rejected, "auth": AuthRequired}[task.message.text]("Because")

    async def run_commands(self, task):
        self.run_count += 1
        self.started.set()
        try:
            while (command := await self.commands.get()) is not None:
                await (task.write(command) if isinstance(command, str) else command(task))
        except asyncio.CancelledError:
            self.cancelled.set()
            raise

    async def reply_directly(self, task):
        self.run_count += 1
        return f"Hello, {task.message.text}"

    def enqueue_commands(self, *commands):
        for command in commands:
            self.commands.put_nowait(command)


def build_count_text(count):
    return "".join(f"{number}é " for number in range(count))


def render_text(events):
    """Return the concatenated text of the updates in `events`. A replacement resets its artifact's text."""
    texts = {}
    for event in events:
        if isinstance(event, TaskArtifactUpdateEvent):
            prefix = "" if event.replaces else texts.get(event.artifact.artifact_id, "")
            texts[event.artifact.artifact_id] = prefix + event.text
    return "".join(texts.values())


def summarize_events(events):
    """Return a tuple for each of `events` that is the same on every protocol."""
    return [_summarize_event(event) for event in events]


def _summarize_event(event):
    if isinstance(event, TaskArtifactUpdateEvent):
        return ("replace" if event.replaces else "text", event.text)
    if isinstance(event, TaskStatusUpdateEvent):
        return (event.state.label, event.text) + (() if event.progress is None else (event.progress,))
    return ("task", event.state.label) if isinstance(event, Task) else (getattr(event, "event", "message"), event.text)


async def collect_events(stream):
    return [event async for event in stream]


async def read_until_text(stream, text):
    """Return the events of `stream` up to the update with `text`, and leave it open."""
    events = [await anext(stream)]
    while not (isinstance(events[-1], TaskArtifactUpdateEvent) and events[-1].text == text):
        events.append(await anext(stream))
    return events


async def wait_until(condition):
    """Poll `condition` until it is true. Use it only where there is no event to wait on."""
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def build_message(text="hi", **fields):
    return {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": text}], **fields}


@asynccontextmanager
async def open_rpc(url, method, params, **headers):
    body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    async with aiohttp.request("POST", url, json=body, headers=headers) as response:
        yield response


async def call_rpc(url, method, params, **headers):
    async with open_rpc(url, method, params, **{"Accept": "application/json", **headers}) as response:
        return await response.json()


def parse_frames(body):
    """Return the fields of each frame in the SSE `body`, parsed without the package's parser."""
    blocks = [block.splitlines() for block in body.split("\n\n") if block]
    frames = [dict(line.split(": ", 1) for line in lines if not line.startswith(":")) for lines in blocks]
    return [{**fields, "data": json.loads(fields["data"])} for fields in frames if fields]


def create_agent(skill, **options):
    """Return an agent whose one skill has the id `skill`, so that versions of it can replace each other."""
    agent = Agent("Single")
    agent.skill(skill, id="skill", **options)
    return agent


async def wait_for_state(client, url, task, state):
    async with asyncio.timeout(20):
        while (task := await client.get_task_status(url, task)).state is not state:
            await asyncio.sleep(0.01)
    return task
