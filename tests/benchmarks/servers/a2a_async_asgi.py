"""a2a_async's ASGI application alone, under uvicorn."""

from a2a_async import A2AServer
from tests.benchmarks.servers.a2a_async import agent


def create_app():
    return A2AServer(agent).create_asgi_app()
