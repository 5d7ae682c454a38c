"""Kill a server in mid-sentence, and watch the same stream finish the sentence.

The script runs itself as the server, in a subprocess. It needs no API key.
"""

import asyncio
import socket
import sys
import tempfile

from aiohttp import web

from a2a_async import A2AClient, A2AServer, Agent, Limits, TaskArtifactUpdateEvent

agent = Agent("Storyteller")


async def look_up_hero():
    print("[server] looking up the hero, which happens once", file=sys.stderr)
    return "a lighthouse keeper"


async def tell_story(task, hero):
    for word in f"Once upon a time, {hero} kept the lamp lit through every storm.".split():
        await task.write(word + " ")
        await asyncio.sleep(0.15)


@agent.skill(durable=True)
async def story(task):
    hero = await task.run_step(look_up_hero)
    await task.run_step(tell_story, task, hero)


async def main(listener, store):
    async def start_server():
        descriptor = listener.fileno()
        return await asyncio.create_subprocess_exec(
            sys.executable, __file__, str(descriptor), store, pass_fds=[descriptor]
        )

    server = await start_server()
    try:
        async with A2AClient() as client:
            stream = client.stream_message(f"http://127.0.0.1:{listener.getsockname()[1]}", "A story, please")
            async for event in stream:
                if isinstance(event, TaskArtifactUpdateEvent):
                    print(event.text, end="", flush=True)
                    if event.text == "keeper ":
                        server.kill()
                        await server.wait()
                        print("[kill -9] ", end="", flush=True)
                        server = await start_server()
            print(f"\nThe task is {stream.task.state}.")
    finally:
        server.terminate()
        await server.wait()


if __name__ == "__main__":
    if len(sys.argv) == 3:
        # The lease is how long a task waits for its dead server. The default is 10 s.
        app = A2AServer(agent, store=sys.argv[2], limits=Limits(lease=1)).mount(web.Application())
        web.run_app(app, sock=socket.socket(fileno=int(sys.argv[1])), print=None)
    else:
        with tempfile.TemporaryDirectory() as directory, socket.create_server(("127.0.0.1", 0)) as listener:
            asyncio.run(main(listener, f"sqlite:///{directory}/tasks.db"))
