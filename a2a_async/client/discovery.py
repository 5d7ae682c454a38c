"""Finds, verifies and caches agent cards."""

from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from multidict import CIMultiDict
from yarl import URL

from a2a_async import jsontext
from a2a_async.client.endpoint import Endpoint, select_endpoint
from a2a_async.client.http_cache import CachePolicy
from a2a_async.client.options import Options
from a2a_async.client.single_flight import SingleFlight
from a2a_async.client.transports.session import HttpRequest, HttpSession
from a2a_async.client.urls import get_origin, parse_url, redact_url, replace_path
from a2a_async.errors import A2AError, DiscoveryError, HTTPStatusError, ProtocolError, SignatureError
from a2a_async.model import AgentCard
from a2a_async.wire import CARD_PATHS, decoding
lazy from a2a_async.wire.signing import verify_card

_MAX_CACHED_CARDS = 1000
_MISSING_CARD_HEADERS = CIMultiDict({"Cache-Control": "max-age=30"})


@dataclass(slots=True)
class _CacheEntry:
    """The result of one card search.

    Attributes:
        given_url: The URL that the caller gave, which is the agent's or its card's.
        agent_url: The agent's base URL.
        card_url: The URL at which `card` was found.
        missing_reason: Why `card` is None.
        policy: None until the first search.
        endpoints: The endpoint for each pair of the options `protocol` and `endpoint`.
    """

    given_url: URL
    agent_url: URL
    card: AgentCard | None = None
    card_url: URL | None = None
    missing_reason: str = ""
    policy: CachePolicy | None = None
    endpoints: dict[tuple[str | None, str | None], Endpoint] = field(default_factory=dict)

    def is_fresh(self, options: Options) -> bool:
        return self.policy is not None and self.policy.is_fresh(options.headers)


class _NotACardError(Exception):
    """The response is not the agent's card."""


class Discovery:
    """Fetches cards with `session`. With `card_keys`, a JSON Web Key Set, each must be signed by one of its keys."""

    def __init__(self, session: HttpSession, card_keys: dict[str, Any] | None) -> None:
        self._session = session
        self._card_keys = card_keys
        self._entries: OrderedDict[str, _CacheEntry] = OrderedDict()
        self._searches: SingleFlight[_CacheEntry] = SingleFlight()

    async def get_card(self, url: str, options: Options, *, refresh: bool) -> AgentCard:
        """Return the card of the agent at `url`, from the cache unless `refresh`.

        Raises:
            DiscoveryError: If there is no usable card.
        """
        entry = self._get_entry(url)
        if refresh or entry.card is None or not entry.is_fresh(options):
            entry = await self._refresh_entry(url, entry, options)
        if entry.card is None:
            raise DiscoveryError(entry.missing_reason)
        return entry.card

    async def get_endpoint(self, agent: str | AgentCard, options: Options) -> Endpoint:
        """Return the URL and the protocol with which to call `agent`.

        Raises:
            DiscoveryError: If the card is unusable or lists no supported interface.
        """
        if isinstance(agent, AgentCard):
            return self._get_endpoint_of_card(agent, options)
        entry = self._get_entry(agent)
        needs_card = self._card_keys or not (options.protocol == "plain" or (options.protocol and options.endpoint))
        if needs_card and not entry.is_fresh(options):
            entry = await self._refresh_entry(agent, entry, options)
        if self._card_keys and entry.card is None:
            raise SignatureError(entry.missing_reason)
        return _get_cached_endpoint(entry, options)

    def verify_signature(self, card: AgentCard, document: dict[str, Any]) -> None:
        """Raise SignatureError if there are `card_keys` and none signed `card`, which was decoded from `document`."""
        if self._card_keys:
            verify_card(card, document, self._card_keys)

    def _get_endpoint_of_card(self, card: AgentCard, options: Options) -> Endpoint:
        """A card is untrusted input, so credentials follow it only to an origin that the caller has named."""
        for entry in self._entries.values():
            if entry.card is card:
                return _get_cached_endpoint(entry, options)
        endpoint = select_endpoint(card, None, options)
        named_origins = (get_origin(entry.agent_url) for entry in self._entries.values())
        if get_origin(endpoint.url) in named_origins or self._session.credentials.has_origin_token(endpoint.url):
            endpoint.agent_url = endpoint.agent_url or endpoint.url
        return endpoint

    def _get_entry(self, url: str) -> _CacheEntry:
        if entry := self._entries.get(url):
            self._entries.move_to_end(url)
            return entry
        given_url = parse_url(url)
        path = given_url.raw_path.partition("/.well-known/")[0]
        path = path.rpartition("/")[0] if path.endswith(".json") else path
        return self._store_entry(url, _CacheEntry(given_url, replace_path(given_url, path)))

    def _store_entry(self, url: str, entry: _CacheEntry) -> _CacheEntry:
        self._entries[url] = entry
        if len(self._entries) > _MAX_CACHED_CARDS:
            self._entries.popitem(last=False)
        return entry

    async def _refresh_entry(self, url: str, entry: _CacheEntry, options: Options) -> _CacheEntry:
        key = (url, options.timeout, repr(options.headers))
        return self._store_entry(url, await self._searches.run_shared(key, partial(self._search_card, entry, options)))

    async def _search_card(self, entry: _CacheEntry, options: Options) -> _CacheEntry:
        failures = []
        is_card_url = entry.given_url.raw_path != entry.agent_url.raw_path
        is_fatal = is_card_url  # Only an agent with nothing at the well-known paths is called without a card.
        for card_url in _list_card_urls(entry, is_card_url):
            try:
                return await self._fetch_card(entry, card_url, options)
            except (HTTPStatusError, ProtocolError) as error:
                if isinstance(error, HTTPStatusError) and error.status not in (404, 405):
                    raise
                failures.append(f"{redact_url(card_url)} (not found)")
            except _NotACardError as error:
                failures.append(f"{redact_url(card_url)} ({error})")
                is_fatal = True
        if not is_card_url and (found_entry := await self._search_nonstandard_urls(entry, options)):
            return found_entry
        missing_reason = f"No agent card was found at {', '.join(failures)}"
        if is_fatal:
            raise DiscoveryError(missing_reason)
        policy = CachePolicy(_MISSING_CARD_HEADERS, {}, None)
        return _CacheEntry(entry.given_url, entry.agent_url, missing_reason=missing_reason, policy=policy)

    async def _search_nonstandard_urls(self, entry: _CacheEntry, options: Options) -> _CacheEntry | None:
        """A URL with a path may be a vendor's own card path, or an interface on the card at the host's root."""
        if entry.agent_url.raw_path.rstrip("/"):
            for card_url in (entry.given_url, replace_path(entry.given_url, CARD_PATHS[0])):
                with suppress(A2AError, _NotACardError):
                    return await self._fetch_card(entry, card_url, options, is_guess=True)
        return None

    async def _fetch_card(
        self, entry: _CacheEntry, card_url: URL, options: Options, *, is_guess: bool = False
    ) -> _CacheEntry:
        headers = {"Accept": "application/json", "A2A-Version": "1.0"}
        policy = entry.policy if card_url == entry.card_url else None
        if policy:
            headers |= policy.build_conditional_headers(options.headers)
        request = HttpRequest("GET", card_url, None, headers, entry.agent_url, options)
        response, body = await self._session.fetch_response(request, options.timeout)
        if response.status == 304 and policy:
            entry.policy = CachePolicy(response.headers, options.headers, policy)
            return entry
        card, document = _decode_card(body)
        if is_guess and not _describes_agent(card, card_url, entry.given_url):
            raise _NotACardError("it is not this agent's card")
        self.verify_signature(card, document)
        if card != entry.card or card_url != entry.card_url:  # Otherwise what the endpoints have learned still holds.
            entry = _CacheEntry(entry.given_url, entry.agent_url, card, card_url)
        entry.policy = CachePolicy(response.headers, options.headers, None)
        return entry


def _get_cached_endpoint(entry: _CacheEntry, options: Options) -> Endpoint:
    key = (options.protocol, options.endpoint)
    if key not in entry.endpoints:
        entry.endpoints[key] = select_endpoint(entry.card, entry.agent_url, options, entry.missing_reason)
    return entry.endpoints[key]


def _list_card_urls(entry: _CacheEntry, is_card_url: bool) -> list[URL]:
    base_path = entry.agent_url.raw_path.rstrip("/")
    urls = [entry.given_url] if is_card_url else [replace_path(entry.given_url, base_path + p) for p in CARD_PATHS]
    return list(dict.fromkeys([entry.card_url, *urls])) if entry.card_url else urls


def _decode_card(body: bytes) -> tuple[AgentCard, dict[str, Any]]:
    try:
        document = jsontext.decode(body)
        if not isinstance(document, dict) or not document.get("name"):
            raise _NotACardError("it is not a card: it has no name")
        return decoding.convert_document(document, AgentCard), document
    except ValueError as error:
        raise _NotACardError(error) from None


def _describes_agent(card: AgentCard, card_url: URL, given_url: URL) -> bool:
    interface_urls = [interface.url.rstrip("/") for interface in card.supported_interfaces]
    return bool(interface_urls) if card_url == given_url else redact_url(given_url).rstrip("/") in interface_urls
