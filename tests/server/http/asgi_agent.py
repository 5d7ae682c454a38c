"""An agent for ASGI servers to load in a process of their own."""

import asyncio
import os

from fastapi import FastAPI

from a2a_async import A2AServer, Agent, InputRequired, Limits

agent = Agent("Hosted")


@agent.skill
async def ask(task):
    return InputRequired(task.message.text)


@agent.skill
async def wait_forever(task):
    await task.write("started")
    await asyncio.Future()


async def get_process_id():
    return os.getpid()


@agent.skill(durable=True)
async def report_processes(task):
    """Write the id of the first process, and wait in a step until another process continues the task."""
    first_id = await task.run_step(get_process_id)
    await task.write(f"{first_id} ")

    async def wait_for_handover():
        if os.getpid() == first_id:
            await asyncio.Future()

    await task.run_step(wait_for_handover)
    await task.write(str(os.getpid()))


server = A2AServer(agent, store=os.environ.get("STORE_URL"), limits=Limits(shutdown_grace=0.2))
standalone_app = server.create_asgi_app()
mounted_app = FastAPI(lifespan=server.lifespan)
mounted_app.mount("/agent", server.create_asgi_app())
