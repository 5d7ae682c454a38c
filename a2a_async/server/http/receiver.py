"""The receiving end of a webhook, for an aiohttp application."""

import logging
from collections import OrderedDict
from collections.abc import Callable

from aiohttp import web

from a2a_async.concurrency import await_if_needed
from a2a_async.errors import A2AError, HTTPStatusError
from a2a_async.model import TaskEvent
from a2a_async.server.auth import ApiKeyAuth, BearerAuth
from a2a_async.server.http.aiohttp_app import AiohttpRequest
from a2a_async.server.http.transfers import Transfers
from a2a_async.server.limits import Limits, MiB
from a2a_async.server.webhooks.dispatcher import EVENT_ID_HEADER, TOKEN_HEADER
from a2a_async.wire import REST

logger = logging.getLogger(__name__)

# These exceed any event that an agent with default limits can produce.
_LIMITS = Limits(max_request_size=10 * MiB, max_request_values=10 * MiB, max_depth=110)
_MAX_REMEMBERED_IDS = 100_000
_MAX_EVENT_ID_LENGTH = 200


class WebhookReceiver:
    """Receives the Tasks, Messages and updates that an agent posts.

    A post is acknowledged only after `on_event` has returned, so the agent retries it if that raises. A duplicate
    of one of the last 100,000 events is dropped, if the agent sends event ids.

    Args:
        on_event: A plain or async function that takes each event.
        token: The secret that the agent must present.
    """

    def __init__(self, on_event: Callable[[TaskEvent], object], *, token: str) -> None:
        self._on_event = on_event
        self._auth = (ApiKeyAuth({token: "agent"}, header=TOKEN_HEADER), BearerAuth({token: "agent"}))
        self._transfers = Transfers(_LIMITS)
        self._handled_ids: OrderedDict[str, None] = OrderedDict()
        self._pending_ids: set[str] = set()

    def mount(self, app: web.Application, path: str = "/webhook") -> None:
        """Add a POST route at `path` to `app`."""
        app.router.add_post(path, self._handle_request)

    async def _handle_request(self, request: web.Request) -> web.Response:
        if not any([await auth.identify(request) for auth in self._auth]):
            return web.Response(status=401, text="The webhook's token is missing or wrong")
        try:
            event = REST.read_event(b"", await self._transfers.read_json_body(AiohttpRequest(request)))
        except A2AError as error:
            return web.Response(status=error.status if isinstance(error, HTTPStatusError) else 400, text=str(error))
        if event is None:
            return web.Response(status=400, text="The body is not an A2A event")
        event_id = request.headers.get(EVENT_ID_HEADER, "")[:_MAX_EVENT_ID_LENGTH]
        if event_id in self._pending_ids:
            return web.Response(status=503, text="This event is still being handled")
        try:
            await self._handle_event_once(event, event_id)
        except Exception:
            logger.exception("The handler of a webhook's event failed")
            return web.Response(status=500, text="The handler failed")
        return web.Response(status=204)

    async def _handle_event_once(self, event: TaskEvent, event_id: str) -> None:
        if not event_id:
            await await_if_needed(self._on_event(event))
        elif event_id not in self._handled_ids:
            self._pending_ids.add(event_id)
            try:
                await await_if_needed(self._on_event(event))
            finally:
                self._pending_ids.discard(event_id)
            self._handled_ids[event_id] = None
            if len(self._handled_ids) > _MAX_REMEMBERED_IDS:
                self._handled_ids.popitem(last=False)
