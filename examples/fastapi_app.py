"""An agent mounted in a FastAPI application, whose middleware identifies the caller.

Usage: uvicorn examples.fastapi_app:api        serves it at http://127.0.0.1:8000/agent
       python examples/fastapi_app.py --demo   serves it on a free port, calls it once and exits

It requires the packages fastapi and uvicorn.
"""

import asyncio
import socket
import sys

import uvicorn
from fastapi import FastAPI, Request

from a2a_async import A2AClient, A2AServer, Agent, TaskArtifactUpdateEvent, TaskContext

USERS_BY_TOKEN = {"demo-token": "ada"}  # A real application looks up its sessions.

agent = Agent("Greeter", "Greets the signed-in user")


@agent.skill
async def greet(task: TaskContext):
    """Greet the caller, and repeat the message word by word."""
    await task.write(f"Hello, {task.caller}! You wrote:")
    for word in task.message.text.split():
        await task.write(f" {word}")


server = A2AServer(agent, auth=lambda request: request.get("user"))
api = FastAPI(lifespan=server.lifespan)
api.mount("/agent", server.create_asgi_app())


@api.middleware("http")
async def identify_user(request: Request, call_next):
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    request.state.user = USERS_BY_TOKEN.get(token)
    return await call_next(request)


@api.get("/stats")
async def get_stats():
    """An ordinary route of the application, next to the agent's."""
    return server.stats()


async def run_demo() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/agent"
    http_server = uvicorn.Server(uvicorn.Config(api, log_level="warning", ws="none"))
    async with asyncio.TaskGroup() as tasks, A2AClient(auth_token="demo-token") as client:
        tasks.create_task(http_server.serve([listener]))
        async for event in client.stream_message(url, "hi there"):
            if isinstance(event, TaskArtifactUpdateEvent):
                print(event.text, end="", flush=True)
        print()
        http_server.should_exit = True


if __name__ == "__main__":
    if sys.argv[1:] != ["--demo"]:
        sys.exit(__doc__)
    asyncio.run(run_demo())
