"""Shared code of the peer servers. Each is a subprocess whose arguments are a listening socket and a private key.

Each scripted agent dispatches on the first word of a message:

    count N   reports progress, then streams N numbered chunks
    hold      streams "one ", waits for POST /release/{task id}, streams "two "; GET /held returns the latest such id
    ask       adds "before ", asks "Which?" and, in its next turn, adds "got " and the answer
    echo      returns the message's other parts as an artifact
    reply     answers with a message and no task
    fail      fails with a reason
    crash     raises
"""

import asyncio
import socket
import sys
from collections import defaultdict

import uvicorn
from starlette.responses import Response
from starlette.routing import Route

SOCKET = socket.socket(fileno=int(sys.argv[1]))
URL = f"http://127.0.0.1:{SOCKET.getsockname()[1]}"
EVENT_LOOP = asyncio.new_event_loop()
asyncio.set_event_loop(EVENT_LOOP)

release_events = defaultdict(asyncio.Event)
held_task_ids = []


async def release_task(request):
    release_events[request.path_params["id"]].set()
    return Response(status_code=204)


async def get_held_task(_):
    return Response(held_task_ids[-1])


CONTROL_ROUTES = [Route("/release/{id}", release_task, methods=["POST"]), Route("/held", get_held_task)]


async def generate_chunks(command, task_id):
    """Yield each text chunk that `count` or `hold` streams."""
    if command == "hold":
        held_task_ids.append(task_id)
        yield "one "
        await release_events[task_id].wait()
        yield "two "
        return
    for index in range(int(command.split()[1])):
        yield f"{index}é "
        await asyncio.sleep(0.002)  # so that disconnects occur while the task runs


def require_bearer_token(app):
    """Wrap the ASGI `app` so that every route except the card requires the bearer token `secret`."""

    async def authenticate_request(scope, receive, send):
        is_authorized = (b"authorization", b"Bearer secret") in scope["headers"] or ".well-known" in scope["path"]
        await (app if is_authorized else Response("Unauthorized", 401))(scope, receive, send)

    return authenticate_request


def run_server(app):
    config = uvicorn.Config(app, log_level="error", timeout_keep_alive=600)
    EVENT_LOOP.run_until_complete(uvicorn.Server(config).serve([SOCKET]))
