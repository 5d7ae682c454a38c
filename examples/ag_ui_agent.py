"""An agent for AG-UI front ends, with a plan, streamed text and an interrupt. It needs no API key.

Run this file to see the events of two runs, or serve it: a2a-async serve examples/ag_ui_agent.py --ag-ui
"""

import asyncio
import json
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import aiohttp

from a2a_async import Agent, TaskContext
from a2a_async.testing import serve

agent = Agent("Host", "Books tables")


@dataclass
class Booking:
    guest_count: int


@agent.skill(durable=True)
async def book_table(task: TaskContext) -> Booking:
    """Book a table."""
    booking = await task.request_input("For how many guests?", schema=Booking)
    await task.emit("PLAN_UPDATE", {"tasks": [{"id": "1", "subject": "Reserve a table", "state": "in_progress"}]})
    await task.write("Your table for ")
    await task.write(f"{booking.guest_count} is booked.")
    await task.emit("TASK_UPDATE", {"id": "1", "state": "completed"})
    return booking


async def print_run(session: aiohttp.ClientSession, run_input: dict[str, Any]) -> dict[str, Any]:
    """Print the events of one run, and return its outcome."""
    async with session.post("/ag-ui", json={"runId": str(uuid4()), **run_input}) as response:
        async for line in response.content:
            if line.startswith(b"data:"):
                event = json.loads(line.removeprefix(b"data:"))
                print(event["type"], event.get("delta") or event.get("stepName") or event.get("result") or "")
    return event["outcome"]


async def main() -> None:
    thread = {"threadId": str(uuid4()), "messages": [{"id": "1", "role": "user", "content": "A table, please"}]}
    async with serve(agent, ag_ui=True) as (_, url), aiohttp.ClientSession(url, raise_for_status=True) as session:
        [interrupt] = (await print_run(session, thread))["interrupts"]
        answer = {"interruptId": interrupt["id"], "status": "resolved", "payload": {"guest_count": 4}}
        await print_run(session, {**thread, "resume": [answer]})


if __name__ == "__main__":
    asyncio.run(main())
