"""An agent with one skill for each thing that the inspector shows."""

import asyncio
from dataclasses import dataclass, field
from typing import Literal

from a2a_async import Agent, Failed, InputRequired, Part

SVG_WITH_SCRIPT = b'<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"><script>top.hacked = 1</script></svg>'
TOOL_CALLS = [{"id": call_id, "name": "deploy", "input": f'{{"region": "{call_id}"}}'} for call_id in ("eu", "us")]


@dataclass
class Address:
    city: str


@dataclass
class Order:
    id: int
    size: Literal["small", "large"]
    address: Address
    gift: bool = False
    note: str | None = None
    tags: list[str] = field(default_factory=list)


def create_agent(permits: asyncio.Semaphore):
    """A skill that blocks continues when it gets one of `permits`."""
    agent = Agent("Sample", "Shows everything")

    @agent.skill(examples=["Say **this**"])
    async def echo(task):
        """Return the message's parts."""
        return task.message.parts

    @agent.skill
    async def stream(task):
        await task.progress("halfway", 50)
        await task.write("one **tw")
        await permits.acquire()
        await task.progress("finishing", 90)
        await task.write("o** three")

    @agent.skill
    async def ask(task):
        if task.saved:
            return f"got {task.message.text}"
        task.saved["asked"] = True
        return InputRequired("Which color?")

    @agent.skill
    async def deploy(task):
        if task.saved:
            for call_id, is_approved in task.message.data["approved"].items():
                await task.emit("TOOL_RESULT", {"toolCallId": call_id, "state": "success" if is_approved else "denied"})
            return "Finished"
        await task.emit("THINKING_START", {"content": "Plan "})
        await task.emit("THINKING_START", {"content": "first."})
        await task.emit("PLAN_UPDATE", {"tasks": [{"id": "1", "subject": "Ship", "state": "pending"}]})
        await task.emit("TASK_UPDATE", {"id": "1", "subject": "Ship", "state": "in_progress"})
        for call in TOOL_CALLS:
            await task.emit("TOOL_CALL_START", {"toolCallId": call["id"], "toolName": call["name"]})
            await task.emit("TOOL_CALL_DELTA", {"toolCallId": call["id"], "delta": call["input"]})
        await task.emit("HITL_CONFIRM", {"hint": "Allow deploy?", "toolCalls": TOOL_CALLS})
        task.saved["asked"] = True
        return InputRequired([Part("Allow deploy?"), Part(data={"toolCalls": TOOL_CALLS})])

    @agent.skill
    async def order(task, order: Order) -> Order:
        return order

    @agent.skill
    async def files(task):
        return [
            Part(raw=SVG_WITH_SCRIPT, filename="chart.svg", media_type="image/svg+xml"),
            Part(raw=b"<script>top.hacked = 1</script>", filename="page.html", media_type="text/html"),
            Part(url=task.message.text, filename="remote.txt", media_type="text/plain"),
        ]

    @agent.skill
    async def flood(task):
        for index in range(int(task.message.text)):
            await task.write(f"{index} ")
        await permits.acquire()

    @agent.skill
    async def fail(task):
        return Failed("<b>No luck</b>")

    return agent
