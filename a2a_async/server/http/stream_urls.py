"""Short-lived URLs for one task's event stream, because a browser's EventSource cannot send headers.

A token is an expiry time and an HMAC of that time and the task id. The key is in the store, so any replica can
verify a token, and issuing one stores nothing.
"""

import hmac
import re
import secrets
from datetime import UTC, datetime
from math import ceil
from time import time
from urllib.parse import quote

from a2a_async import jsontext
from a2a_async.errors import HTTPStatusError, TaskNotFoundError
from a2a_async.model import SubscribeToTaskRequest, generate_id
from a2a_async.server.auth import Identity
from a2a_async.server.http.handler import NULL_ID, OperationHandler
from a2a_async.server.http.messages import HttpRequest, HttpResponse, Route
from a2a_async.server.http.replies import build_json_response
from a2a_async.server.limits import DAY
from a2a_async.server.request import parse_scope
from a2a_async.stores import Entry, Store
from a2a_async.wire import PLAIN
from a2a_async.wire.operations import SUBSCRIBE
from a2a_async.wire.rest import append_path

_TOKEN = re.compile(r"([0-9]{1,15})\.([0-9a-f]{32})")


class StreamUrls:
    """Issues and serves stream URLs.

    Args:
        operations: Authorizes the requests and streams the events.
        store: Holds the signing keys.
        ttl: The seconds for which a URL can open a stream.
    """

    def __init__(self, operations: OperationHandler, store: Store, ttl: float) -> None:
        self._operations = operations
        self._service = operations.service
        self._store = store
        self._ttl = ttl

    def build_routes(self) -> list[Route]:
        """Return the route that issues a URL, and the route of such a URL."""
        return [
            Route("POST", "/tasks/{id}/stream-url", self._issue_url, PLAIN),
            Route("GET", "/tasks/{id}/stream/{token}", self._stream_task, PLAIN),
        ]

    async def _issue_url(self, request: HttpRequest) -> HttpResponse:
        call = await self._operations.authorize_request(request)
        self._service.check_extensions(call)
        task_id = request.path_params["id"]
        head = await self._store.get_head(task_id)
        if head is None or head.scope != call.get_scope(request.get_query_params().get("tenant")):
            raise TaskNotFoundError(f"There is no task {task_id!r:.100}")
        expiry_time = ceil(time() + self._ttl)
        signature = _compute_signature(await self._get_or_create_key(expiry_time), task_id, expiry_time)
        path = f"/tasks/{quote(task_id, safe='')}/stream/{expiry_time}.{signature}"
        url = append_path(self._service.cards.get_agent_url(request) or "", path)
        request.response_headers["Cache-Control"] = "no-store"
        body = jsontext.encode({"url": url, "expiresAt": datetime.fromtimestamp(expiry_time, UTC)})
        return build_json_response(request, 200, [body], PLAIN)

    async def _stream_task(self, request: HttpRequest) -> HttpResponse | None:
        task_id = request.path_params["id"]
        is_valid = await self._verify_token(task_id, request.path_params["token"])
        head = await self._store.get_head(task_id) if is_valid else None
        if head is None:
            self._service.policy.check_rate_limit(request, None)
            raise HTTPStatusError("The stream URL is invalid or has expired; request another", 403)
        caller, tenant = parse_scope(head.scope)
        call = await self._service.authorize_request(request, Identity(caller) if caller else None)
        call.version = PLAIN.version
        call.extensions = self._service.required_extensions  # The request that was issued the URL named them.
        params = SubscribeToTaskRequest(id=task_id, tenant=tenant)
        return await self._operations.stream_events(request, PLAIN, NULL_ID, SUBSCRIBE, call, params)

    async def _verify_token(self, task_id: str, token: str) -> bool:
        match = _TOKEN.fullmatch(token)
        if match is None or (expiry_time := int(match[1])) < time():
            return False
        entry = await self._store.get_entry(_get_entry_key(expiry_time))
        return entry is not None and hmac.compare_digest(
            _compute_signature(entry.value, task_id, expiry_time), match[2]
        )

    async def _get_or_create_key(self, expiry_time: int) -> bytes:
        entry_key = _get_entry_key(expiry_time)
        while (entry := await self._store.get_entry(entry_key)) is None:
            await self._store.swap_entry(
                entry_key, "", Entry(secrets.token_bytes(32), generate_id(), expiry_time + DAY)
            )
        return entry.value


def _get_entry_key(expiry_time: int) -> str:
    """The tokens that expire on one day share a key, so keys rotate without invalidating a token."""
    return f"secret:stream-url-{expiry_time // DAY}"


def _compute_signature(key: bytes, task_id: str, expiry_time: int) -> str:
    return hmac.digest(key, f"{expiry_time}.{task_id}".encode(errors="replace"), "sha256")[:16].hex()
