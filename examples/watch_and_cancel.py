"""Submit a task, stream it, close the stream, resume from the same position, and cancel the task."""

import asyncio
from itertools import count

from a2a_async import Agent, TaskArtifactUpdateEvent, TaskContext, TaskStream
from a2a_async.testing import serve

agent = Agent("Primes", "Finds prime numbers until it is stopped")


@agent.skill
async def find_primes(task: TaskContext):
    for number in count(2):
        if all(number % divisor for divisor in range(2, int(number**0.5) + 1)):
            await task.write(f"{number} ")
            await asyncio.sleep(0.05)


async def print_chunks(stream: TaskStream, chunk_count: int) -> None:
    chunks = []
    async for event in stream:
        if isinstance(event, TaskArtifactUpdateEvent):
            chunks.append(event.text)
        if len(chunks) == chunk_count:
            await stream.aclose()  # aborts the connection, not the task
    print("Watched:", "".join(chunks))


async def main() -> None:
    async with serve(agent) as (client, url):
        task = await client.submit_task(url, "go")
        first_stream = client.stream_task(url, task.id)
        await print_chunks(first_stream, 5)
        print("With no subscriber, the task is", (await client.get_task_status(url, task.id)).state)
        await print_chunks(client.stream_task(url, task.id, resume_token=first_stream.resume_token), 5)
        print("After cancel_task, it is", (await client.cancel_task(url, task.id)).state)


if __name__ == "__main__":
    asyncio.run(main())
