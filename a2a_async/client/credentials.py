"""Decides which credentials a request to each origin may carry, and obtains bearer tokens."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial

from yarl import URL

from a2a_async.client.oauth import OAuthClientCredentials, PostForm
from a2a_async.client.single_flight import SingleFlight
from a2a_async.client.urls import get_origin, parse_url, redact_url
from a2a_async.concurrency import await_if_needed
from a2a_async.errors import AuthTokenError, DiscoveryError, Hint

logger = logging.getLogger(__name__)

type TokenFunction = Callable[[str], str | Awaitable[str | None] | None]
type AuthToken = str | OAuthClientCredentials | Mapping[str, str | OAuthClientCredentials] | TokenFunction | None

_MAX_CACHED_TOKENS = 10_000


class _FunctionToken:
    """Caches the token that the user's function returns for one agent. The methods match OAuthClientCredentials."""

    def __init__(self, function: TokenFunction, agent_url: URL) -> None:
        self._function = function
        self._agent_url = redact_url(agent_url).rstrip("/")
        self._token: str | None = None

    def get_cached_token(self) -> str | None:
        return self._token

    def invalidate_token(self, rejected_token: str) -> None:
        if self._token == rejected_token:
            self._token = None

    async def fetch_token(self, post_form: PostForm) -> str | None:
        try:
            token = await await_if_needed(self._function(self._agent_url))
        except Exception as error:
            raise AuthTokenError(f"The auth_token function raised {type(error).__name__}: {error}") from error
        if not isinstance(token, str | None):
            raise AuthTokenError(f"The auth_token function must return a str or None, not {type(token).__name__}")
        self._token = token and token.strip()
        return self._token


type _TokenSource = str | OAuthClientCredentials | _FunctionToken


class Credentials:
    """Credentials go to the origin that the caller named and to trusted origins, never to one that a peer names.

    In each method, `url` is the target of a request, and `agent_url` is the URL that the caller named, if any.

    Args:
        auth_token: The `auth_token` of A2AClient.
        trusted_origins: The `trusted_origins` of A2AClient.
        session_has_credentials: Whether the user's session adds credentials to every request.
    """

    def __init__(self, auth_token: AuthToken, trusted_origins: Iterable[str], *, session_has_credentials: bool) -> None:
        if isinstance(trusted_origins, str):
            raise TypeError("trusted_origins must be a list of origins")
        _validate_auth_token(auth_token)
        tokens = auth_token if isinstance(auth_token, Mapping) else {}
        self._trusted_origins = {get_origin(parse_url(origin)) for origin in trusted_origins}
        self._origin_tokens = {get_origin(parse_url(origin)): token for origin, token in tokens.items()}
        self._default_token = None if isinstance(auth_token, Mapping) else auth_token
        self._session_has_credentials = session_has_credentials
        self._applies_to_every_agent = bool(self._default_token or session_has_credentials)
        self._function_tokens: dict[URL, _FunctionToken] = {}
        self._token_requests: SingleFlight[str | None] = SingleFlight()
        self._refresh_tasks: dict[OAuthClientCredentials, asyncio.Task[None]] = {}

    async def aclose(self) -> None:
        """Cancel the background refreshes."""
        for task in self._refresh_tasks.values():
            task.cancel()
        await asyncio.gather(*self._refresh_tasks.values(), return_exceptions=True)

    def has_origin_token(self, url: URL) -> bool:
        """Return whether the `auth_token` mapping has an entry for the origin of `url`."""
        return get_origin(url) in self._origin_tokens

    def may_omit_credentials(self, url: URL, agent_url: URL | None) -> bool:
        """Return whether `url` is untrusted, and a request can reach it without any credential."""
        return not (self._session_has_credentials or self._is_trusted(url, agent_url))

    async def build_headers(
        self, url: URL, agent_url: URL | None, user_headers: Mapping[str, str], post_form: PostForm
    ) -> Mapping[str, str]:
        """Return `user_headers` and the `Authorization` header. `post_form` sends OAuth token requests.

        Raises:
            DiscoveryError: If the call has credentials that must not go to `url`.
            AuthTokenError: If no token can be obtained.
        """
        if not (self._applies_to_every_agent or user_headers or self._origin_tokens):
            return user_headers
        if not self._is_trusted(url, agent_url):
            if self._applies_to_every_agent or user_headers or (agent_url and self.has_origin_token(agent_url)):
                raise _build_untrusted_origin_error(url)
            return user_headers
        token = await self._get_token(self._find_token_source(url, agent_url), post_form)
        return {**user_headers, "Authorization": f"Bearer {token.strip()}"} if token else user_headers

    def invalidate_token(self, url: URL, agent_url: URL | None, rejected_headers: Mapping[str, str]) -> bool:
        """Remove the token in `rejected_headers` from the cache, and return whether a retry could get another."""
        source = self._find_token_source(url, agent_url)
        if source is None or isinstance(source, str):
            return False
        source.invalidate_token(rejected_headers.get("Authorization", "").removeprefix("Bearer "))
        return True

    def _is_trusted(self, url: URL, agent_url: URL | None) -> bool:
        origin = get_origin(url)
        return origin in self._trusted_origins or (agent_url is not None and origin == get_origin(agent_url))

    def _find_token_source(self, url: URL, agent_url: URL | None) -> _TokenSource | None:
        if callable(self._default_token):
            return self._get_function_token(self._default_token, agent_url or url.origin())
        tokens = self._origin_tokens
        return self._default_token or tokens.get(get_origin(url)) or tokens.get(get_origin(agent_url or url))

    def _get_function_token(self, function: TokenFunction, agent_url: URL) -> _FunctionToken:
        tokens = self._function_tokens
        if agent_url not in tokens:
            if len(tokens) >= _MAX_CACHED_TOKENS:
                del tokens[next(iter(tokens))]
            tokens[agent_url] = _FunctionToken(function, agent_url)
        return tokens[agent_url]

    async def _get_token(self, source: _TokenSource | None, post_form: PostForm) -> str | None:
        if source is None or isinstance(source, str):
            return source
        token = source.get_cached_token()
        if not token:
            return await self._token_requests.run_shared(source, partial(source.fetch_token, post_form))
        if isinstance(source, OAuthClientCredentials) and source.is_refresh_due():
            self._start_refresh(source, post_form)
        return token

    def _start_refresh(self, source: OAuthClientCredentials, post_form: PostForm) -> None:
        """Refresh in the background, so that a slow issuer delays no call while the cached token is valid."""
        if source not in self._refresh_tasks:
            task = asyncio.create_task(_refresh_token(source, post_form))
            task.add_done_callback(lambda _: self._refresh_tasks.pop(source))
            self._refresh_tasks[source] = task


async def _refresh_token(source: OAuthClientCredentials, post_form: PostForm) -> None:
    try:
        await source.fetch_token(post_form)
    except AuthTokenError as error:  # The next call tries again.
        logger.info("The cached token stays in use: %s", error)


def _validate_auth_token(auth_token: object) -> None:
    if auth_token is None or callable(auth_token):
        return
    for token in auth_token.values() if isinstance(auth_token, Mapping) else [auth_token]:
        if not isinstance(token, str | OAuthClientCredentials | None):
            raise TypeError(
                "auth_token must be a str, an OAuthClientCredentials, a mapping of origin to either, or a function, "
                f"not {type(token).__name__}"
            )


def _build_untrusted_origin_error(url: URL) -> DiscoveryError:
    origin = str(url.origin())
    hint = Hint("trusted_origins", [origin], "To allow it", Hint("endpoint", None, "If the address is wrong"))
    return DiscoveryError(
        f"The agent's card or redirect leads to {origin}, which you did not name, so your credentials were not sent"
    ).with_hint(hint)
