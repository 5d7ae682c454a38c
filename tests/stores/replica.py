"""A server in a process of its own. `Replica` runs this file, and reads from its stdout what its skills do."""

import asyncio
import itertools
import json
import signal
import sys
from pathlib import Path

from aiohttp import web

from a2a_async import A2AServer, Agent, BearerAuth, InputRequired, Limits

TOKEN = "token-for-tests"
agent = Agent("Worker")


@agent.skill
async def approve(task):
    """Asks for approval, and then uses what it saved."""
    print("ran", task.id)
    if "build" not in task.saved:
        task.saved["build"] = task.message.text
        await task.write("planned. ")
        return InputRequired("Deploy?")
    return f"{task.saved['build']}: {task.message.text}"


@agent.skill
async def idle(task):
    """Writes once and waits forever."""
    print("ran", task.id)
    try:
        await task.write("so far")
        await asyncio.Future()
    finally:
        print("stopped", task.id)


@agent.skill
async def count(task):
    """Counts up to `last`, or until the file that the message names exists."""
    print("ran", task.id)
    try:
        for number in itertools.count():
            await task.write(f"{number} " + " " * int(task.metadata.get("padding", 0)))
            if number == task.metadata.get("last") or Path(task.message.text).exists():
                return
            await asyncio.sleep(0.005)
    finally:
        print("stopped", task.id)


def create_server(store, *, limits, **options):
    options |= {"auth": BearerAuth({TOKEN: "ada"}), "webhooks": True, "webhook_networks": ["127.0.0.1/32"]}
    return A2AServer(agent, store=store, limits=Limits(**limits), **options)


class Replica:
    """`output_lines` has the lines that its skills have printed, across restarts."""

    def __init__(self, store, **limits):
        self._store = store
        self._limits = limits
        self.port = 0
        self.output_lines = []

    async def start(self):
        settings = json.dumps([self._store, self.port, self._limits])
        self.process = await asyncio.create_subprocess_exec(
            sys.executable, "-u", "-P", __file__, settings, stdout=asyncio.subprocess.PIPE
        )
        self.port = int(await self.process.stdout.readline())
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def wait_for_output(self, *words):
        async with asyncio.timeout(20):
            while " ".join(words) not in self.output_lines:
                line = await self.process.stdout.readline()
                assert line, "the replica has exited"
                self.output_lines.append(line.decode().strip())

    async def kill(self):
        if self.process.returncode is None:
            self.process.kill()
        self.output_lines += (await self.process.communicate())[0].decode().splitlines()


async def main(store, port, limits):
    runner = web.AppRunner(create_server(store, limits=limits).mount(web.Application()))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    stop_requested = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop_requested.set)
    print(runner.addresses[0][1])
    await stop_requested.wait()
    await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main(*json.loads(sys.argv[1])))
