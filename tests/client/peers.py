"""Mock agents that play a script of responses, and builders for their JSON."""

import asyncio
import json
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from enum import Enum
from functools import partial

from aiohttp import web
from yarl import URL

from a2a_async import A2AClient
from a2a_async.testing import serve_app
from tests.agents import FAST_RETRY

DISCONNECT, HANG = Enum("Step", "DISCONNECT HANG")

# These URLs are served only by the `mock_http` fixture.
AGENT_URL = "http://agent.invalid/base"
CARD_URL = f"{AGENT_URL}/.well-known/agent-card.json"
LEGACY_CARD_URL = f"{AGENT_URL}/.well-known/agent.json"

PLAIN_ROUTES = {
    "submit": "/tasks",
    "status": "/tasks/{id}",
    "cancel": "/tasks/{id}/cancel",
    "stream": "/tasks/{id}/stream",
}


def build_card(url, *, streaming=True, **fields):
    interface = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    return {"name": "Other", "supportedInterfaces": [interface], "capabilities": {"streaming": streaming}, **fields}


def build_message_event(text, message_id=None, **fields):
    return {"message": {"messageId": message_id or text, "role": "ROLE_AGENT", "parts": [{"text": text}], **fields}}


def build_status(state, message_text=None):
    return {"state": f"TASK_STATE_{state.upper()}", **(build_message_event(message_text) if message_text else {})}


def build_task(state, text=None, *, message_text=None, **fields):
    artifacts = [] if text is None else [{"artifactId": "a", "parts": [{"text": text}]}]
    status = build_status(state, message_text)
    return {"task": {"id": "t", "contextId": "c", "status": status, "artifacts": artifacts, **fields}}


def build_status_update(state, message_text=None, task_id="t"):
    return {"statusUpdate": {"taskId": task_id, "contextId": "c", "status": build_status(state, message_text)}}


def build_chunk(text, append=True, *, last_chunk=False, **fields):
    artifact = {"artifactId": "a", "parts": [{"text": text}], **fields}
    update = {"taskId": "t", "contextId": "c", "artifact": artifact, "append": append, "lastChunk": last_chunk}
    return {"artifactUpdate": update}


def build_error(code, message="No"):
    return {"error": {"code": code, "message": message}}


def wrap_in_envelope(value):
    return {"jsonrpc": "2.0", "id": 1, **(value if "error" in value else {"result": value})}


def encode_frame(name, data, event_id=None):
    id_line = f"id: {event_id}\n" if event_id else ""
    return f"{id_line}event: {name}\ndata: {json.dumps(data)}\n\n".encode()


OPENING_EVENTS = [build_task("working"), build_chunk("one ", append=False)]


def build_endless_stream(first_events, repeated_frame, interval=0.005):
    """Return a handler that streams `first_events`, then `repeated_frame` until the client disconnects."""

    async def stream_frames(request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(b"".join(encode_frame("message", wrap_in_envelope(event)) for event in first_events))
        with suppress(ConnectionError):
            for _ in range(2000):
                await response.write(repeated_frame)
                await asyncio.sleep(interval)
        return response

    return stream_frames


class ResponseScript:
    """Responds to each kind of request with its next response, and repeats the last one.

    A response is a status code, a JSON object, a handler, or a stream: a list of raw bytes, events, asyncio.Events
    to wait for, DISCONNECT and HANG. `wrap` is applied to JSON objects and events.
    """

    def __init__(self, responses, wrap):
        self._responses = responses
        self._wrap = wrap
        self.requests = defaultdict(list)

    async def handle_request(self, kind, request):
        self.requests[kind].append(request)
        responses = self._responses.get(kind, [404])
        response = responses[min(len(self.requests[kind]), len(responses)) - 1]
        if isinstance(response, int):
            return web.Response(status=response)
        if callable(response):
            return await response(request)
        if isinstance(response, dict):
            return web.json_response(self._wrap(response))
        return await self._stream_steps(request, response)

    async def _stream_steps(self, request, steps):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for step in steps:
            if step is DISCONNECT:
                await asyncio.sleep(0.05)  # An abort discards the bytes that the client has not read yet.
                request.transport.abort()
            elif step is HANG or isinstance(step, asyncio.Event):
                await (asyncio.Event() if step is HANG else step).wait()
            else:
                frame = step if isinstance(step, bytes) else b"data: %b\n\n" % json.dumps(self._wrap(step)).encode()
                await response.write(frame)
        return response


@asynccontextmanager
async def serve_script(app, script, settings):
    """Yield a client with `settings`, the URL of `app`, and the requests that `script` has received, by kind."""
    async with (
        serve_app(app, handler_cancellation=True) as url,
        A2AClient(**{"reconnect": FAST_RETRY, **(settings or {})}) as client,
    ):
        yield client, url, script.requests


def serve_a2a_peer(*, streaming=True, settings=None, card_factory=None, rpc_path="/", **responses):
    """Serve a JSON-RPC agent whose `responses` are keyed by method. `card_factory` takes the agent's origin."""
    script = ResponseScript(responses, wrap_in_envelope)
    card_factory = card_factory or partial(build_card, streaming=streaming)

    async def handle_call(request):
        return await script.handle_request((await request.json())["method"], request)

    async def get_card(request):
        return web.json_response(card_factory(str(request.url.origin())))

    app = web.Application()
    app.add_routes([web.post(rpc_path, handle_call), web.get("/.well-known/agent-card.json", get_card)])
    return serve_script(app, script, settings)


def serve_plain_peer(*, settings=None, **responses):
    """Serve an agent of the plain protocol, with no card, whose `responses` have the keys of PLAIN_ROUTES."""
    script = ResponseScript(responses, lambda value: value)
    app = web.Application()
    for kind, path in PLAIN_ROUTES.items():
        app.router.add_route("*", path, partial(script.handle_request, kind))
    return serve_script(app, script, settings)


@asynccontextmanager
async def serve_handler(respond):
    """Serve every path with the synchronous function `respond`, and yield the server's URL."""

    async def handle_request(request):
        await request.read()
        return respond(request)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle_request)
    async with serve_app(app) as url:
        yield url


def get_sent_requests(mock_http, method, url):
    return [call.kwargs for call in mock_http.requests[method, URL(url)]]
