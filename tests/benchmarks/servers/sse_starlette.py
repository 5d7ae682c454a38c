"""sse-starlette, for bare events."""

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.applications import Starlette
from starlette.routing import Route

from tests.benchmarks.servers.script import generate_chunks


async def handle_events(request):
    source = generate_chunks(request.query_params["script"])
    return EventSourceResponse(ServerSentEvent(chunk, event="token") async for chunk in source)


def create_app():
    return Starlette(routes=[Route("/events", handle_events)])
