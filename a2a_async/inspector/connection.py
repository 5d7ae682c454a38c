"""The connection to one agent: its client, its card, and the cause if it cannot be called."""

import asyncio
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from a2a_async import jsontext
from a2a_async.client.client import A2AClient
from a2a_async.client.retry import Retry
from a2a_async.errors import (
    A2AConnectionError,
    A2AError,
    A2ATimeoutError,
    DiscoveryError,
    Hint,
    HTTPStatusError,
    SignatureError,
)
from a2a_async.inspector.blocks import format_json
from a2a_async.inspector.card_checks import Finding, check_card, check_card_response
from a2a_async.inspector.changes import Json
from a2a_async.inspector.limits import InspectorLimits
from a2a_async.inspector.settings import ConnectionSettings
from a2a_async.inspector.traffic import TrafficLog, create_recording_middleware, record_traffic
from a2a_async.model import RESUME_EXTENSION, AgentCard, Part, generate_id
from a2a_async.wire.files import FILES_EXTENSION
lazy from a2a_async.wire.signing import verify_card

_MAX_INLINE_SIZE = 2**20
_RETRY = Retry(attempts=3)  # The user is waiting for a download, and can repeat it.
_FIELD_LABELS = {
    "auth_token": "Bearer token",
    "endpoint": "Endpoint",
    "extensions": "Extensions",
    "headers": "Headers",
    "protocol": "Binding",
    "trusted_origins": "Trusted origins",
}


class AgentConnection:
    """A client for the agent at `settings.url`.

    Attributes:
        card: The extended card if the credentials give access to it, else the public card, if there is one.
        error: Why the agent cannot be called, as of `load_card`.
    """

    def __init__(self, settings: ConnectionSettings, limits: InspectorLimits) -> None:
        self.settings = settings
        self.url = settings.url
        self.card: AgentCard | None = None
        self.error: str | None = None
        self.client = A2AClient(
            auth_token=settings.auth_token,
            headers=settings.headers,
            protocol=settings.protocol,
            endpoint=settings.endpoint,
            tenant=settings.tenant,
            extensions=settings.extensions,
            trusted_origins=settings.trusted_origins,
            idle_timeout=limits.idle_timeout,
            max_response_size=limits.max_file_size,
            middlewares=[create_recording_middleware(settings)],
        )
        self._limits = limits
        self._card_report: Json = {}

    @property
    def replays_events(self) -> bool:
        """Whether a stream resumes by event id. Otherwise, and on A2A 0.3, the client recovers from snapshots."""
        card = self.card
        if not (card and card.has_extension(RESUME_EXTENSION) and card.capabilities.streaming):
            return False
        protocols = [self.settings.protocol or interface.protocol_version for interface in card.supported_interfaces]
        return not protocols or any("0.3" not in protocol for protocol in protocols)

    async def load_card(self) -> None:
        """Fetch and check the card, and test the endpoint. A failure is stored in `error`."""
        try:
            if self.settings.protocol == "plain" or (self.settings.protocol and self.settings.endpoint):
                with suppress(DiscoveryError):  # These settings need no card.
                    await self._fetch_card()
            else:
                await self._fetch_card()
            await self._probe_endpoint()
        except A2AError as error:
            self.error = self.format_error(error)
        except ModuleNotFoundError as error:  # It names the extra for gRPC or for signatures.
            self.error = str(error)

    async def prepare_attachment(self, part: Part) -> Part:
        """Return the inline file `part`, or a URL part if it is large and the agent accepts uploads."""
        if len(part.raw or b"") <= _MAX_INLINE_SIZE or not (self.card and self.card.has_extension(FILES_EXTENSION)):
            return part
        content = part.raw or b""
        return await self.client.upload_file(self.url, content, filename=part.filename, media_type=part.media_type)

    async def download_file(self, part: Part) -> bytes:
        """Return the content of the URL `part`. Only the agent's own and trusted origins receive credentials."""
        with TemporaryDirectory() as directory:
            path = Path(directory, "download")
            await self.client.download_file(self.url, part, path, max_size=self._limits.max_file_size, reconnect=_RETRY)
            return await asyncio.to_thread(path.read_bytes)

    def format_error(self, error: A2AError) -> str:
        """Return the message of `error`, with its hint in terms of the page's connection form."""
        return self.settings.redact_text(error.format_message(format_hint))

    def to_json(self) -> Json:
        """Return all that the page may know about this connection."""
        settings = self.settings.to_public_json()
        schemas = self.card and {skill.id: self.card.get_skill_schemas(skill.id) for skill in self.card.skills}
        return {
            "settings": settings,
            "card": self.card,
            "skillSchemas": schemas,
            "error": self.error,
        } | self._card_report

    async def _fetch_card(self) -> None:
        traffic = TrafficLog(InspectorLimits(max_recorded_size=self._limits.max_file_size))
        with record_traffic(traffic, self.settings):
            self.card = await self.client.discover(self.url, refresh=True)
        exchange = next(reversed(traffic.exchanges.values()))
        document = jsontext.decode(bytes(exchange.response_body))
        headers = {name.lower(): value for name, value in exchange.response_headers}
        findings: list[Finding] = [*check_card(document, self.card), *check_card_response(exchange.url, headers)]
        self._card_report = {
            "cardJson": self.settings.redact_text(format_json(document)),
            "findings": findings,
            "signature": self._check_signature(self.card, document),
        }
        if self.card.capabilities.extended_agent_card and (self.settings.auth_token or self.settings.headers):
            with suppress(A2AError):
                self.card = await self.client.get_extended_card(self.url)
                self._card_report["isExtended"] = True

    def _check_signature(self, card: AgentCard, document: dict[str, Any]) -> str:
        if not card.signatures:
            return "missing" if self.settings.card_keys else "unsigned"
        if not self.settings.card_keys:
            return "unverified"
        try:
            verify_card(card, document, self.settings.card_keys)
        except SignatureError:
            return "invalid"
        return "valid"

    async def _probe_endpoint(self) -> None:
        """Get a task that does not exist. A public card shows nothing about the endpoint or the credentials."""
        try:
            await self.client.get_task_status(self.url, generate_id())
        except A2AError as error:
            is_unauthorized = isinstance(error, HTTPStatusError) and error.status in (401, 403)
            if is_unauthorized or isinstance(error, A2AConnectionError | A2ATimeoutError | DiscoveryError):
                raise


def format_hint(hint: Hint) -> str | None:
    """Return `hint` as a field of the connection form, or None if the form has no such field."""
    label = _FIELD_LABELS.get(hint.option)
    value = ", ".join(hint.value) if isinstance(hint.value, list) else hint.value
    return label and f"{value or 'a value'} in the connection's field “{label}”"
