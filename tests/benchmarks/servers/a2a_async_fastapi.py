"""a2a_async mounted in FastAPI, under uvicorn."""

from fastapi import FastAPI

from a2a_async import A2AServer
from tests.benchmarks.servers.a2a_async import agent


def create_app():
    server = A2AServer(agent)
    api = FastAPI(lifespan=server.lifespan)
    api.mount("/", server.create_asgi_app())
    return api
