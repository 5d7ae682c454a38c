"""A replica with durable skills, in a process of its own. Its skills append what they do to a shared file."""

import asyncio
import json
import os
import signal
import sys
import time
from pathlib import Path

from aiohttp import web

from a2a_async import A2AServer, Agent, Limits, Retry

SENTENCE = "the quick brown fox jumps over the lazy dog "
SLOW_SHUTDOWN_TIME = 20
agent = Agent("Worker")


class Recorder:
    """The `deps` of the skills. A skill blocks at a barrier until the test has created the file with its name."""

    def __init__(self, directory):
        self.directory = Path(directory)

    def record_line(self, *words):
        with (self.directory / "calls").open("a") as file:
            file.write(" ".join(map(str, words)) + "\n")

    def read_lines(self):
        path = self.directory / "calls"
        return path.read_text().splitlines() if path.exists() else []

    def release_skill(self, name):
        (self.directory / name).touch()

    def is_released(self, name):
        return (self.directory / name).exists()

    async def wait_for_release(self, name):
        while not self.is_released(name):
            await asyncio.sleep(0.05)


@agent.skill(durable=True)
async def write_sentence(task):
    """Stops in mid-sentence until it is released. For the message `vary`, an attempt after the release differs."""

    async def stream_sentence():
        is_varied = task.message.text == "vary" and task.deps.is_released("sentence")
        for word in ("another answer" if is_varied else SENTENCE).split():
            await task.write(word + " ")
            if word == "fox":
                await task.deps.wait_for_release("sentence")
                if task.message.text == "vary":  # A stall let the lease expire early, so this process was not killed.
                    raise ConnectionError

    await task.run_step(task.deps.record_line, "prepare", task.id)
    await task.run_step(stream_sentence, retry=Retry(attempts=1, first_delay=0.001))


@agent.skill(durable=True)
async def write_numbers(task):
    """Runs short steps until it is released."""

    async def write_number(number):
        task.deps.record_line("step", task.id, number)
        await task.write(f"{number} ")
        await asyncio.sleep(float(task.message.text))
        return task.deps.is_released("count")

    number = 0
    while not await task.run_step(write_number, number):
        number += 1


@agent.skill(durable=True)
async def block_event_loop(task):
    """Blocks between two steps, as a frozen process would. SIGSTOP could stop it while it holds SQLite's lock."""
    await task.run_step(task.deps.record_line, "first")
    if not task.deps.is_released("frozen"):
        task.deps.release_skill("frozen")
        while not task.deps.is_released("resumed"):
            time.sleep(0.05)
    await task.run_step(task.deps.record_line, "second")
    await task.write("done")


@agent.skill(durable=True)
async def kill_process(task):
    await task.deps.wait_for_release("crash")
    task.deps.record_line("crash")
    os.kill(os.getpid(), signal.SIGKILL)


@agent.skill(durable=True)
async def delegate_to_url(task):
    await task.delegate(task.message.text, "go")


@agent.skill(id="hold_conversation_durably", durable=True)
@agent.skill
async def hold_conversation(task):
    async with task.open_conversation():
        await task.write("held")
        await task.deps.wait_for_release("hold")


class Worker:
    def __init__(self, store, directory, **limits):
        limits = {"max_recoveries": 1000, **limits}  # Each stall that outlasts a short lease counts as a crash.
        self._settings = [store, str(directory), limits]
        self.port = 0

    async def start(self):
        arguments = ["-u", "-P", __file__, json.dumps([self.port, *self._settings])]
        self.process = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdout=asyncio.subprocess.PIPE)
        self.port = int(await self.process.stdout.readline() or self.port)
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def stop(self, signal_number=signal.SIGKILL):
        if self.process.returncode is None:
            self.process.send_signal(signal_number)
        await self.process.communicate()


def print_task_stacks():
    """Show what blocks the shutdown, in the failing test's output."""
    for task in asyncio.all_tasks():
        task.print_stack(file=sys.stderr)


async def main(port, store, directory, limits):
    options = {"webhooks": True, "webhook_networks": ["127.0.0.1/32"], "deps": Recorder(directory)}
    runner = web.AppRunner(A2AServer(agent, store=store, limits=Limits(**limits), **options).mount(web.Application()))
    stop_requested = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop_requested.set)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    print(runner.addresses[0][1])
    await stop_requested.wait()
    asyncio.get_running_loop().call_later(SLOW_SHUTDOWN_TIME, print_task_stacks)
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main(*json.loads(sys.argv[1])))
