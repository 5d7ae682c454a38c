"""A scripted model behind an OpenAI-compatible chat completions endpoint."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from aiohttp import web

from a2a_async.testing import serve_app


@dataclass
class Thinking:
    text: str


class Call:
    def __init__(self, call_id, name, /, **arguments):
        self.id = call_id
        self.name = name
        self.arguments = json.dumps(arguments)


class Hang:
    """Blocks the first response that reaches it, until its client disconnects."""

    def __init__(self):
        self.reached = asyncio.Event()
        self.disconnected = asyncio.Event()

    async def __call__(self, request):
        if not self.reached.is_set():
            self.reached.set()
            try:
                await asyncio.Future()
            finally:
                self.disconnected.set()


async def abort_connection(request):
    request.transport.close()
    raise ConnectionResetError


class ModelServer:
    """A request with n assistant messages gets `script[n]`: text, Thinking, Calls and functions to await."""

    def __init__(self, script):
        self.script = script
        self.requests = []
        self.url = None

    def get_texts(self, role, request_index=-1):
        """Return the text of each message of `role` in a request."""
        messages = self.requests[request_index]["messages"]
        return [_get_text(message.get("content")) for message in messages if message["role"] == role]

    async def handle_request(self, request):
        body = await request.json()
        self.requests.append(body)
        steps = self.script[sum(message["role"] == "assistant" for message in body["messages"])]
        if not body.get("stream"):
            message = {"role": "assistant", "content": "".join(steps)}
            return web.json_response(_build_completion("chat.completion", {"message": message}, "stop"))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        with suppress(ConnectionError):
            await _write_steps(request, response, steps)
        return response


@asynccontextmanager
async def serve_model(*script):
    model = ModelServer(script)
    app = web.Application(client_max_size=2**26)
    app.router.add_post("/chat/completions", model.handle_request)
    async with serve_app(app, handler_cancellation=True) as model.url:
        yield model


async def _write_steps(request, response, steps):
    async def write_delta(delta, finish_reason=None):
        chunk = _build_completion("chat.completion.chunk", {"delta": delta}, finish_reason)
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

    await write_delta({"role": "assistant"})
    call_count = 0
    for step in steps:
        if isinstance(step, str):
            await write_delta({"content": step})
        elif isinstance(step, Thinking):
            await write_delta({"reasoning_content": step.text})
        elif isinstance(step, Call):
            function = {"name": step.name, "arguments": step.arguments[:1]}
            start = {"index": call_count, "id": step.id, "type": "function", "function": function}
            await write_delta({"tool_calls": [start]})
            await write_delta({"tool_calls": [{"index": call_count, "function": {"arguments": step.arguments[1:]}}]})
            call_count += 1
        else:
            await step(request)
    await write_delta({}, "tool_calls" if call_count else "stop")
    await response.write(b"data: [DONE]\n\n")


def _build_completion(object_type, choice, finish_reason):
    choices = [{"index": 0, **choice, "finish_reason": finish_reason}]
    return {"id": "completion", "object": object_type, "created": 1, "model": "scripted", "choices": choices}


def _get_text(content):
    return "".join(part.get("text", "") for part in content) if isinstance(content, list) else content or ""
