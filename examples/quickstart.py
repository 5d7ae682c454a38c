"""Serve an agent that analyses a text file, call it over HTTP, and print its progress and its answer.

Usage: python examples/quickstart.py [FILE]    (a UTF-8 text file; the README by default)
"""

import asyncio
import re
import sys
from collections import Counter
from pathlib import Path

from a2a_async import (
    A2AError,
    Agent,
    Part,
    Rejected,
    TaskArtifactUpdateEvent,
    TaskContext,
    TaskState,
    TaskStatusUpdateEvent,
)
from a2a_async.testing import serve

agent = Agent("Text analyst", "Counts the words of a text")


@agent.skill
async def analyse_text(task: TaskContext):
    """Report a text file's size and its most frequent long words."""
    try:
        text = (task.message.parts[0].raw or b"").decode("utf-8-sig")
    except UnicodeDecodeError as error:
        return Rejected(f"The file is not UTF-8 text (byte {error.start})")
    if "\0" in text:
        return Rejected("The file is not UTF-8 text (it contains NUL bytes)")
    lines = text.splitlines()
    words = Counter()
    for quarter in range(4):
        await task.progress(f"counting part {quarter + 1} of 4", 25 * quarter)
        for line in lines[quarter * len(lines) // 4 : (quarter + 1) * len(lines) // 4]:
            words.update(re.findall(r"[^\W\d_]+", line.casefold()))
    await task.write(f"{len(lines):,} lines, {words.total():,} words, {len(words):,} of them different.\n")
    for word, count in Counter({word: count for word, count in words.items() if len(word) > 4}).most_common(5):
        await task.write(f"{count:7,}  {word}\n")
    return None


async def main(path: Path) -> bool:
    file = Part(raw=path.read_bytes(), filename=path.name, media_type="text/plain")
    async with serve(agent) as (client, url):  # a real server on a free loopback port, and a client
        print(f"Asking {(await client.discover(url)).name} at {url}")
        stream = client.stream_message(url, file)
        async for event in stream:
            if isinstance(event, TaskArtifactUpdateEvent):
                print(event.text, end="")
            elif isinstance(event, TaskStatusUpdateEvent) and event.progress is not None:
                print(f"[{event.progress:3}%] {event.text}")
        print(f"The task is {stream.task.state}. {stream.task.status.text}".strip())
        return stream.task.state is TaskState.COMPLETED


if __name__ == "__main__":
    try:
        path = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent.parent / "README.md"
        sys.exit(0 if asyncio.run(main(path)) else 1)
    except (OSError, A2AError) as error:
        sys.exit(str(error))
