"""A2AServer: composes an agent's components, and starts and stops them."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, fields
from ipaddress import ip_network
from typing import Any

lazy from aiohttp import web

from a2a_async import telemetry
from a2a_async.server.auth import Auth, AuthFunction, normalize_auth
from a2a_async.server.event_log.log import EventLog
from a2a_async.server.execution.durable.report import TaskSteps
from a2a_async.server.execution.engine import SHUTDOWN_STEP_TIMEOUT, Engine
from a2a_async.server.files.collector import FileCollector
from a2a_async.server.files.repository import FileRepository
from a2a_async.server.files.service import TaskFileService
from a2a_async.server.files.settings import FilesSetting, select_blob_store
from a2a_async.server.grpc_settings import build_grpc_settings
from a2a_async.server.http.app import HttpApp
from a2a_async.server.http.card import build_card_routes
from a2a_async.server.http.files import FileHandler
from a2a_async.server.http.handler import OperationHandler
from a2a_async.server.http.health import HealthProbes
from a2a_async.server.http.routes import build_protocol_routes
from a2a_async.server.http.stream_urls import StreamUrls
from a2a_async.server.http.transfers import Transfers
from a2a_async.server.lifecycle import Lifecycle
from a2a_async.server.limits import Limits
from a2a_async.server.request import CallContext
from a2a_async.server.service.card import CardExtender, CardProvider
from a2a_async.server.service.policy import RequestPolicy
from a2a_async.server.service.service import Service
from a2a_async.server.service.tasks import TaskOperations
from a2a_async.server.webhooks.configs import WebhookConfigs
from a2a_async.server.webhooks.dispatcher import WebhookDispatcher
from a2a_async.skills.agent import Agent
from a2a_async.stores import MemoryStore, Store, store_from_url
from a2a_async.wire import CODECS, DEFAULT_PROTOCOLS, GRPC_PROTOCOLS
lazy from a2a_async.server.grpc.listener import GrpcListener
lazy from a2a_async.server.http.ag_ui.handler import AgUiHandler
lazy from a2a_async.server.http.aiohttp_app import mount_app
lazy from a2a_async.server.http.asgi_app import ASGIApp
lazy from a2a_async.server.http.asgi_host import run_lifespan
lazy from a2a_async.stores.encryption import EncryptedStore


@dataclass(frozen=True)
class Stats:
    """One process's current load, and the number of tasks and streams that have ended in it, by outcome."""

    running_tasks: int
    open_streams: int
    completed: int
    failed: int
    canceled: int
    rejected: int
    disconnected: int  # streams whose reader disconnected
    stalled: int  # streams that were aborted after `write_timeout`


class A2AServer:
    """Serves an agent. docs/server.md links the page that explains each setting.

    Args:
        agent: The agent to serve.
        store: A Store or its URL. The default is a memory store.
        files: Where large files are stored: a path, a `file://` or `s3://` URL, a BlobStore, or False for nowhere.
        encryption_keys: Secrets, newest first, that encrypt the private data in the store.
        namespace: Separates agents that share a database. The default is the agent's name.
        limits: The limits on sizes, counts and durations.
        protocols: The names of the protocols to serve.
        auth: An Auth, several of which any may identify the caller, or a function from a request to its caller.
        public_url: The agent's URL for the card. By default it is derived from each request.
        trust_forwarded: Whether to trust the nearest proxy's forwarding headers.
        cors_origins: The origins whose pages may call the agent.
        health: Whether to serve the probes `/healthz` and `/readyz`.
        ag_ui: Whether to serve the AG-UI protocol at `POST /ag-ui`.
        grpc_address: The "host:port" on which to serve gRPC too. It requires the extra `grpc`.
        grpc_credentials: A `grpc.ServerCredentials`, for TLS on `grpc_address`.
        grpc_public_url: The gRPC address for the card, if callers cannot reach `grpc_address` directly.
        webhooks: Whether callers may register webhooks.
        webhook_networks: The private networks that webhooks may reach.
        extended_card: A function of the card and the caller's name that returns the extended card.
        signing_key: A private JSON Web Key that signs the card.
        message_id_as_key: Whether `messageId` is the idempotency key of a request that has none.
        deps: The value of `task.deps` in every skill, such as a database pool.
        debug: Whether callers receive tracebacks. It is for development only.

    Raises:
        ValueError: If a setting is invalid.
        TypeError: If `auth` or a setting of `agent` has the wrong type.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        store: Store | str | None = None,
        files: FilesSetting = None,
        encryption_keys: Sequence[str | bytes] | None = None,
        namespace: str | None = None,
        limits: Limits | None = None,
        protocols: Sequence[str] = DEFAULT_PROTOCOLS,
        auth: Auth | Sequence[Auth] | AuthFunction | None = None,
        public_url: str | None = None,
        trust_forwarded: bool = False,
        cors_origins: Sequence[str] = (),
        health: bool = False,
        ag_ui: bool = False,
        grpc_address: str | None = None,
        grpc_credentials: Any = None,
        grpc_public_url: str | None = None,
        webhooks: bool = False,
        webhook_networks: Sequence[str] = (),
        extended_card: CardExtender | None = None,
        signing_key: dict[str, Any] | None = None,
        message_id_as_key: bool = False,
        deps: object = None,
        debug: bool = False,
    ) -> None:
        grpc_settings = build_grpc_settings(grpc_address, grpc_credentials, grpc_public_url)
        protocols = _resolve_protocols(protocols, serves_grpc=grpc_settings is not None)
        if webhook_networks and not webhooks:
            raise ValueError("webhook_networks requires webhooks=True")
        if ag_ui and not agent.streaming:
            raise ValueError("ag_ui=True requires an agent with streaming=True")
        self.agent = agent
        self.limits = limits or Limits()
        self.auth = normalize_auth(auth)  # empty if anyone may call
        self.is_encrypted = encryption_keys is not None
        self._namespace = namespace or agent.name
        self._lifecycle = Lifecycle(self._start_components, self._drain_components, self._close_components)
        self.store = _create_store(store, self.limits)
        store_id = self.store.volatile_id
        store = self.store
        if encryption_keys is not None:
            retention = max(self.limits.get_retention(), self.limits.conversation_ttl)
            store = EncryptedStore(store, encryption_keys, retention)
        blobs = select_blob_store(files, self.store)
        file_repository = FileRepository(store, blobs, self.limits) if blobs else None
        self._file_collector = FileCollector(file_repository, store) if file_repository else None

        policy = RequestPolicy(self.auth, self.limits, trust_forwarded=trust_forwarded)
        cards = CardProvider(
            agent,
            policy,
            protocols,
            webhooks=webhooks,
            public_url=public_url,
            extended_card=extended_card,
            signing_key=signing_key,
            store_id=store_id,
            grpc_settings=grpc_settings,
            server_extensions=[file_repository.build_extension()] if file_repository else [],
        )

        event_log = EventLog(store, self.limits)
        file_service = TaskFileService(file_repository, cards.get_agent_url)
        self._engine = Engine(agent, event_log, file_service, deps=deps, debug=debug)
        self._webhook_dispatcher = (
            WebhookDispatcher(event_log, [ip_network(network) for network in webhook_networks]) if webhooks else None
        )
        webhook_configs = WebhookConfigs(event_log, self._webhook_dispatcher) if self._webhook_dispatcher else None
        tasks = TaskOperations(self._engine, webhook_configs, message_id_as_key=message_id_as_key)

        self._service = Service(tasks, policy, cards, store_id=store_id, debug=debug)

        self._transfers = Transfers(self.limits)
        operations = OperationHandler(self._service, self._transfers, self.limits)
        routes = build_card_routes(cards) + build_protocol_routes(operations, protocols, self.limits)
        if "plain" in protocols and agent.streaming:
            routes += StreamUrls(operations, store, self.limits.stream_url_ttl).build_routes()
        probes = HealthProbes(self.store, self._lifecycle)
        if health:
            routes += probes.build_routes()
        if ag_ui:
            routes += AgUiHandler(operations).build_routes()
        if file_repository:
            routes += FileHandler(file_repository, self._service, self._transfers).build_routes()
        self._http_app = HttpApp(routes, self._service, self._transfers, self._lifecycle, cors_origins)
        self._grpc_listener = grpc_settings and GrpcListener(
            grpc_settings, protocols, self._service, self.limits, self._transfers.close_counts, probes.is_ready
        )

    def mount(self, app: web.Application, prefix: str = "") -> web.Application:
        """Add the agent's routes to the aiohttp application `app`, and start and stop with it. Returns `app`.

        Raises:
            TypeError: If `app` is not an aiohttp application.
            ValueError: If `prefix` is not a fixed path, or `app` already has one of the routes.
        """
        if not isinstance(app, web.Application):
            raise TypeError(
                f"mount() takes an aiohttp application, not {type(app).__name__}. With FastAPI or Starlette, pass "
                "lifespan=server.lifespan to the app, then call app.mount('/agent', server.create_asgi_app())"
            )
        mount_app(self._http_app, app, prefix)
        return app

    def create_asgi_app(self) -> ASGIApp:
        """Return an ASGI application with the agent's routes. An application that mounts it must run `lifespan`."""
        return ASGIApp(self._http_app)

    def lifespan(self, app: object = None) -> AbstractAsyncContextManager[None]:
        """Return a context manager that starts and stops the server, as in `FastAPI(lifespan=server.lifespan)`.

        Args:
            app: Unused. FastAPI and Starlette pass the application.
        """
        return run_lifespan(self._lifecycle)

    async def start_serving(self) -> None:
        """Open the store and start the background tasks. A mounted server does this when its application starts.

        Raises:
            ValueError: If the agent has no skill.
            UnavailableError: If the store cannot be opened.
        """
        await self._lifecycle.add_host(self)

    async def stop_serving(self) -> None:
        """Give running turns `shutdown_grace`, end the streams and close the store. Later requests get a 503."""
        await self._lifecycle.remove_all_hosts()

    async def get_steps(self, task_id: str) -> TaskSteps:
        """Return the steps and recoveries of the task `task_id`, whoever its caller is.

        Raises:
            TaskNotFoundError: If the store does not have the task.
        """
        return await self._engine.get_steps(task_id)

    async def delete_conversation(
        self, context_id: str, *, caller: str | None = None, tenant: str | None = None
    ) -> None:
        """Delete the conversation that `caller` has under `context_id` in `tenant`, once no task holds it."""
        conversations = self._engine.conversations
        scope = CallContext(caller).get_scope(tenant)
        key = conversations.derive_key(scope, context_id, is_authenticated=caller is not None, task_id="")
        await conversations.delete_conversation(key)

    def stats(self) -> Stats:
        """Return the current counts."""
        task_counts = self._engine.outcome_counts
        stream_counts = self._transfers.close_counts
        return Stats(
            running_tasks=self._engine.running_count,
            open_streams=self._service.policy.streams.active_count,
            completed=task_counts["completed"],
            failed=task_counts["failed"],
            canceled=task_counts["canceled"],
            rejected=task_counts["rejected"],
            disconnected=stream_counts["disconnected"],
            stalled=stream_counts["stalled"],
        )

    async def _start_components(self) -> None:
        if not self.agent.skills:
            raise ValueError(f"The agent {self.agent.name!r} has no skill; add one with @agent.skill")
        stat_names = tuple(field.name for field in fields(Stats))
        self._engine.event_log.metrics = telemetry.observe_server(self, self.agent.name, stat_names)
        await self._engine.start(self._namespace, is_encrypted=self.is_encrypted)
        if self._webhook_dispatcher:
            self._webhook_dispatcher.start(self._engine.periodic_tasks)
        if self._file_collector:
            self._file_collector.start()
        if self._grpc_listener:
            await self._start_grpc(self._grpc_listener)

    async def _start_grpc(self, listener: GrpcListener) -> None:
        try:
            # Processes that share a port must share their tasks too.
            await listener.start(shares_port=self.store.volatile_id is None)
        except BaseException:
            await self._drain_components()
            await self._close_components()
            raise

    async def _drain_components(self) -> None:
        if self._grpc_listener:
            await self._grpc_listener.report_shutdown()
        await self._engine.drain_turns()
        if self._grpc_listener:
            await self._grpc_listener.stop(SHUTDOWN_STEP_TIMEOUT)
        await self._transfers.abort_all(SHUTDOWN_STEP_TIMEOUT)
        if self._webhook_dispatcher:
            await self._webhook_dispatcher.stop(SHUTDOWN_STEP_TIMEOUT)

    async def _close_components(self) -> None:
        if self._file_collector:
            await self._file_collector.stop()
        await self._engine.close()


def _resolve_protocols(protocols: Sequence[str], *, serves_grpc: bool) -> Sequence[str]:
    """Validate `protocols`, and add "grpc" if `serves_grpc` and they name no gRPC version."""
    protocols = [protocols] if isinstance(protocols, str) else protocols
    known_protocols = [*CODECS, *GRPC_PROTOCOLS]
    if not protocols or not set(protocols).issubset(known_protocols):
        raise ValueError(f"protocols must be one or more of {known_protocols}, not {protocols!r}")
    names_grpc = any(name in GRPC_PROTOCOLS for name in protocols)
    if names_grpc and not serves_grpc:
        raise ValueError('A gRPC protocol requires grpc_address, such as "127.0.0.1:50051"')
    return [*protocols, "grpc"] if serves_grpc and not names_grpc else protocols


def _create_store(store: Store | str | None, limits: Limits) -> Store:
    if store is None:
        return MemoryStore(limits.max_stored_tasks, limits.max_stored_bytes)
    return store if isinstance(store, Store) else store_from_url(str(store))
