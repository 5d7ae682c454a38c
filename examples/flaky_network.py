"""Stream through a proxy that injects network faults. Each fault is printed in brackets; no word is lost."""

import asyncio
import sys

from a2a_async import Agent, Limits, TaskArtifactUpdateEvent, TaskContext
from a2a_async.testing import FlakyProxy, serve

# Charles Dickens, A Tale of Two Cities (1859)
TEXT = """It was the best of times, it was the worst of times, it was the age of wisdom,
it was the age of foolishness, it was the epoch of belief, it was the epoch of incredulity,
it was the season of Light, it was the season of Darkness, it was the spring of hope,
it was the winter of despair. """

agent = Agent("Reader", "Streams a text, one word at a time")


@agent.skill
async def stream_words(task: TaskContext):
    for word in task.message.text.split(" ")[:-1]:
        await task.write(word + " ")
        await asyncio.sleep(0.05)


def print_fault(fault: str) -> None:
    print(f"\x1b[31m[{fault}]\x1b[0m " if sys.stdout.isatty() else f"[{fault}] ", end="", flush=True)


async def main() -> bool:
    faults = ("cut", "close", "stall", "502", "503")
    async with (
        serve(agent, limits=Limits(heartbeat=0.2)) as (client, url),
        FlakyProxy(url, cut_after=(1500, 3000), faults=faults, seed=3, on_cut=print_fault) as proxy,
    ):
        received_text = ""
        async for event in client.stream_message(proxy.url, TEXT, idle_timeout=0.6):
            if isinstance(event, TaskArtifactUpdateEvent):
                print(event.text, end="", flush=True)
                received_text += event.text
        print(f"\n\n{proxy.cuts} faults. Every word arrived once and in order: {received_text == TEXT}")
        return received_text == TEXT


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(main()) else 1)
