"""The agent card, derived from the agent, the server's settings and the request's location."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from a2a_async import jsontext
from a2a_async.concurrency import await_if_needed
from a2a_async.errors import HTTPStatusError, UnsupportedOperationError
from a2a_async.model import (
    IDEMPOTENCY_EXTENSION,
    RESUME_EXTENSION,
    AgentCapabilities,
    AgentCard,
    AgentExtension,
    AgentInterface,
    AgentSkill,
    Request,
)
from a2a_async.server.auth import Auth
from a2a_async.server.grpc_settings import GrpcSettings
from a2a_async.server.request import CallContext, RequestInfo
from a2a_async.server.service.policy import RequestPolicy
from a2a_async.skills.agent import Agent, Skill
from a2a_async.wire.cards import fill_skill_modes, write_card
from a2a_async.wire.rest import append_path
lazy from a2a_async.wire.signing import sign_card

type CardExtender = Callable[[AgentCard, str | None], AgentCard | Awaitable[AgentCard]]

_ORIGIN = re.compile(r"https?://[\w.:\[\]%~-]+", re.ASCII)
_PATH_PREFIX = re.compile(r"(/[\w.~%!$&'()*+;=:@-]+)*", re.ASCII)
# The path, binding and version of each protocol, in order of preference. gRPC has an address instead of a path.
_INTERFACES = {
    "1.0": ("", "JSONRPC", "1.0"),
    "rest": ("/rest", "HTTP+JSON", "1.0"),
    "grpc": (None, "GRPC", "1.0"),
    "0.3": ("", "JSONRPC", "0.3"),
    "rest-0.3": ("/rest-0.3", "HTTP+JSON", "0.3"),
    "grpc-0.3": (None, "GRPC", "0.3"),
}


class CardProvider:
    """Builds the public and the extended card. The arguments are those of `A2AServer`.

    Attributes:
        extensions: The extensions that the card declares.

    Raises:
        ValueError: If `public_url` is not an HTTP URL, `signing_key` is given without it, or a skill has scopes
            and the server has no auth.
        TypeError: If a setting of `agent` has the wrong type.
    """

    def __init__(
        self,
        agent: Agent,
        policy: RequestPolicy,
        protocols: Sequence[str],
        *,
        webhooks: bool,
        public_url: str | None,
        extended_card: CardExtender | None,
        signing_key: dict[str, Any] | None,
        store_id: str | None,
        grpc_settings: GrpcSettings | None = None,
        server_extensions: Sequence[AgentExtension] = (),
    ) -> None:
        if public_url and not (urlsplit(public_url).scheme in ("http", "https") and urlsplit(public_url).hostname):
            raise ValueError(f"public_url must start with http:// or https://, not {public_url!r}")
        if signing_key and not public_url:
            raise ValueError("signing_key requires public_url, or a card would be signed for any Host header")
        if not policy.auth and (scoped_ids := [skill_id for skill_id, skill in agent.skills.items() if skill.scopes]):
            raise ValueError(f"The skill {scoped_ids[0]!r} requires scopes, so the server requires auth=")
        self.public_url = public_url
        self._server_extensions = list(server_extensions)
        self.extensions = _build_extensions(agent, store_id) + self._server_extensions
        self._store_id = store_id
        self._agent = agent
        self._policy = policy
        self._protocols = protocols
        self._grpc_settings = grpc_settings
        self._has_webhooks = webhooks
        self._extender = extended_card
        self._signing_key = signing_key
        self._encode_cached = lru_cache(16)(self._encode_card)
        self._sign_card(self._build_card(None))  # An invalid field or key must fail at startup.

    def encode_public_card(self, request: RequestInfo, *, legacy_fields: bool) -> bytes:
        """Return the card's JSON for `request`, with the fields of older protocols if `legacy_fields` is true."""
        revision = (len(self._agent.skills), self._grpc_settings and self._grpc_settings.bound_port)
        return self._encode_cached(self.get_agent_url(request), legacy_fields, revision)

    async def build_extended_card(self, call: CallContext, request: Request) -> AgentCard:
        """Return the extended card for the caller, or raise UnsupportedOperationError."""
        if self._extender is None:
            raise UnsupportedOperationError("This agent has no extended card")
        card = self._build_card(self.get_agent_url(call.request))
        return self._sign_card(await await_if_needed(self._extender(card, call.caller)))

    def get_agent_url(self, request: RequestInfo) -> str | None:
        """Return the URL of the agent's HTTP routes, or None if neither `public_url` nor `request` gives it.

        Raises:
            HTTPStatusError: 400 if the Host header or a trusted forwarding header is malformed.
        """
        if self.public_url or (location := request.get_mount_location()) is None:
            return self.public_url
        if not self._policy.trusts_forwarded:
            return _build_agent_url(location.scheme, location.host, "", location.path)
        scheme = self._policy.get_forwarded_value(request, "proto") or location.scheme
        host = self._policy.get_forwarded_value(request, "host") or location.host
        prefix = ("/" + self._policy.get_forwarded_value(request, "prefix").strip("/")).rstrip("/")
        return _build_agent_url(scheme, host, prefix, location.path)

    def _build_card(self, agent_url: str | None) -> AgentCard:
        agent = self._agent
        schemes = _build_security_schemes(self._policy.auth)
        extensions = _build_extensions(agent, self._store_id) + self._server_extensions
        card = AgentCard(
            name=agent.name,
            description=agent.description or agent.name,
            version=agent.version,
            supported_interfaces=self._build_interfaces(agent_url),
            capabilities=AgentCapabilities(agent.streaming, self._has_webhooks, bool(self._extender), extensions),
            default_input_modes=list(agent.input_modes),
            default_output_modes=list(agent.output_modes),
            skills=[_build_skill_card(skill, schemes) for skill in agent.skills.values()],
            provider=agent.provider,
            documentation_url=agent.documentation_url,
            icon_url=agent.icon_url,
            security_schemes=schemes,
            security_requirements=[{"schemes": {name: {}}} for name in schemes],
        )
        return fill_skill_modes(_copy_card(card))

    def _build_interfaces(self, agent_url: str | None) -> list[AgentInterface]:
        return [
            AgentInterface(url, binding, version)
            for name, (path, binding, version) in _INTERFACES.items()
            if name in self._protocols and (url := self._build_interface_url(agent_url, path))
        ]

    def _build_interface_url(self, agent_url: str | None, path: str | None) -> str | None:
        if path is not None:
            return agent_url and append_path(agent_url, path)
        return self._grpc_settings.build_interface_url(agent_url) if self._grpc_settings else None

    def _encode_card(self, agent_url: str | None, legacy_fields: bool, _revision: object) -> bytes:
        """`_revision` is part of the cache key: a skill may be added, or another port bound, after a request."""
        card = self._sign_card(self._build_card(agent_url))
        if not legacy_fields:
            return jsontext.encode(card)
        plain_url = _strip_trailing_slash(agent_url) if agent_url and "plain" in self._protocols else None
        return jsontext.encode(write_card(card, plain_url))

    def _sign_card(self, card: AgentCard) -> AgentCard:
        if self._signing_key:
            card.signatures = [sign_card(card, self._signing_key)]
        return card


def _strip_trailing_slash(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(path=parts.path.rstrip("/"), fragment="").geturl()


def _build_extensions(agent: Agent, store_id: str | None) -> list[AgentExtension]:
    resume = AgentExtension(RESUME_EXTENSION, "Streams resume at Last-Event-ID")
    if any(skill.durable for skill in agent.skills.values()):
        resume.params = {"replacesOutput": True}
    idempotency = AgentExtension(IDEMPOTENCY_EXTENSION, "A message repeated under its Idempotency-Key runs once")
    if store_id:
        idempotency.params = {"storeId": store_id}
    builtin_extensions = [resume, idempotency] if agent.streaming else [idempotency]
    return builtin_extensions + agent.build_extensions()


def _build_security_schemes(auths: Sequence[Auth]) -> dict[str, dict[str, Any]]:
    schemes: dict[str, dict[str, Any]] = {}
    for number, auth in enumerate(auths, 1):
        if auth.scheme and schemes.setdefault(auth.name, auth.scheme) != auth.scheme:
            schemes[f"{auth.name}{number}"] = auth.scheme
    return schemes


def _build_skill_card(skill: Skill, scheme_names: Iterable[str]) -> AgentSkill:
    if not skill.scopes:
        return skill.card
    requirements = [{"schemes": {name: {"list": list(skill.scopes)}}} for name in scheme_names]
    return replace(skill.card, security_requirements=requirements)


def _copy_card(card: AgentCard) -> AgentCard:
    try:
        return jsontext.deep_copy(card, AgentCard)
    except msgspec.ValidationError as error:
        raise TypeError(f"The agent's settings do not make a valid card: {error}") from None


@lru_cache(16)  # Every message needs it, for the URLs of the files that its task may add.
def _build_agent_url(scheme: str, host: str, prefix: str, path: str) -> str:
    if not _ORIGIN.fullmatch(origin := f"{scheme}://{host}"):
        raise HTTPStatusError("The Host header, or a forwarding header, does not name a host", 400)
    if not _PATH_PREFIX.fullmatch(prefix):
        raise HTTPStatusError("The X-Forwarded-Prefix header is not a URL path", 400)
    return f"{origin}{prefix}{path}/"
