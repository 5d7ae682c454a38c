"""The columns: each is an interface, a front end and a store."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from aiohttp import web

from a2a_async import A2AServer, TaskPushNotificationConfig, WebhookReceiver
from a2a_async.testing import serve_app
from tests.benchmarks.operations.skills import agent
from tests.benchmarks.operations.targets import (
    AgUiTarget,
    ClientTarget,
    CommandTarget,
    McpTarget,
    SyncTarget,
    ToolTarget,
)
from tests.front_ends import serve_asgi_app
from tests.support import find_free_port


class Feature(Flag):
    """What a case needs besides `run_turn`."""

    NONE = 0
    CLIENT_API = auto()
    CONTEXTS = auto()
    FILES = auto()
    LISTING = auto()
    WEBHOOK_CONFIGS = auto()
    WEBHOOK_EVENTS = auto()


ALL_FEATURES = ~Feature.NONE
V03_FEATURES = ~(Feature.LISTING | Feature.WEBHOOK_EVENTS)


@dataclass(frozen=True)
class Column:
    create_target: Callable = ClientTarget
    features: Feature = ALL_FEATURES
    store_name: str = "memory"
    is_asgi: bool = False
    settings: dict = field(default_factory=dict)


TABLES = {
    "Protocols and front ends": {
        "1.0": Column(),
        "HTTP+JSON": Column(partial(ClientTarget, protocol="rest")),
        "0.3": Column(partial(ClientTarget, protocol="0.3"), V03_FEATURES),
        "Plain": Column(partial(ClientTarget, protocol="plain"), V03_FEATURES & ~Feature.WEBHOOK_CONFIGS),
        "gRPC": Column(partial(ClientTarget, protocol="grpc"), settings={"grpc_address": "127.0.0.1:0"}),
        "ASGI": Column(is_asgi=True),
        "Sync client": Column(SyncTarget),
    },
    "The command and the adapters": {
        "CLI": Column(CommandTarget, Feature.CONTEXTS | Feature.FILES),
        "AG-UI": Column(AgUiTarget, Feature.CONTEXTS, settings={"ag_ui": True}),
        "MCP": Column(McpTarget, Feature.NONE),
        "LangGraph tool": Column(partial(ToolTarget, framework="langgraph"), Feature.NONE),
        "Pydantic AI tool": Column(partial(ToolTarget, framework="pydantic_ai"), Feature.NONE),
        "OpenAI Agents tool": Column(partial(ToolTarget, framework="openai_agents"), Feature.NONE),
    },
    "Stores": {
        "SQLite": Column(store_name="sqlite"),
        "SQLite, encrypted": Column(store_name="sqlite", settings={"encryption_keys": [uuid4().hex * 2]}),
        "PostgreSQL": Column(store_name="postgresql"),
        "MariaDB": Column(store_name="mysql"),
        "Redis": Column(store_name="redis"),
    },
}


class Server:
    """The agent of one cell, and the `deps` of its skills. `stack` closes when it stops."""

    def __init__(self, stack):
        self.stack = stack
        self.directory = Path(stack.enter_context(TemporaryDirectory()))
        self.webhook_events = asyncio.Queue()
        self.webhook = None
        self.run_framework = None
        self.url = None

    async def start_server(self, column, store_url):
        port = find_free_port()
        self.url = f"http://127.0.0.1:{port}"
        server = A2AServer(
            agent,
            store=store_url or None,
            namespace=uuid4().hex,
            files=self.directory / "blobs",
            public_url=self.url,
            webhooks=True,
            webhook_networks=["127.0.0.1/32"],
            deps=self,
            **column.settings,
        )
        await self._start_receiver()
        if column.is_asgi:
            await self.stack.enter_async_context(serve_asgi_app(server.create_asgi_app(), port=port))
        else:
            await self.stack.enter_async_context(serve_app(server.mount(web.Application()), port=port))

    async def _start_receiver(self):
        app = web.Application()
        WebhookReceiver(self.webhook_events.put, token="bench").mount(app)
        url = await self.stack.enter_async_context(serve_app(app))
        self.webhook = TaskPushNotificationConfig(url=f"{url}/webhook", token="bench")


@asynccontextmanager
async def start_target(column, store_url):
    async with AsyncExitStack() as stack:
        server = Server(stack)
        await server.start_server(column, store_url)
        async with column.create_target(server).open_client() as target:
            yield target
