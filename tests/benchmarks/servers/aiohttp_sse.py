"""aiohttp-sse, for bare events."""

from aiohttp import web
from aiohttp_sse import sse_response

from tests.benchmarks.servers.script import generate_chunks


async def handle_events(request):
    async with sse_response(request) as response:
        async for chunk in generate_chunks(request.query["script"]):
            await response.send(chunk, event="token")
    return response


def create_app():
    app = web.Application()
    app.router.add_get("/events", handle_events)
    return app
