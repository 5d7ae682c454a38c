"""The OAuth 2.0 client credentials grant (RFC 6749, section 4.4)."""

from base64 import b64encode
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from time import time
from typing import Literal, NamedTuple
from urllib.parse import quote, urlencode

import msgspec
from yarl import URL

from a2a_async.client.retry import is_transient
from a2a_async.client.urls import is_loopback, parse_url, redact_url
from a2a_async.errors import A2AError, AuthTokenError, HTTPStatusError

type PostForm = Callable[[URL, bytes, dict[str, str]], Awaitable[bytes]]
"""Posts a body with the given headers and no other credentials, follows no redirect, and returns the response body."""

_DEFAULT_LIFETIME = 3600  # seconds, for a token response without `expires_in`
_REFRESH_MARGIN = 60  # seconds before expiry, or half of a shorter lifetime


class _TokenResponse(msgspec.Struct):
    access_token: str
    token_type: str | None = None
    expires_in: float | None = None


class _ErrorResponse(msgspec.Struct):
    error: str
    error_description: str | None = None


class _CachedToken(NamedTuple):
    """The times are wall-clock times, because the monotonic clock stops while the machine is suspended."""

    value: str
    refresh_time: float
    expiry_time: float


class OAuthClientCredentials:
    """An `auth_token` that obtains bearer tokens with the client credentials grant.

    A token is cached. Shortly before it expires it is refreshed in the background, while calls continue to use it.
    Without a valid token, as after a 401, concurrent calls wait for one shared request.

    Args:
        token_url: The token endpoint. It must use https, unless its host is a loopback address.
        client_id: The client identifier.
        client_secret: The client secret. It is sent only to `token_url`.
        scopes: The scopes to request.
        parameters: Additional form fields, such as `audience` or `resource`.
        auth_method: Whether the secret is sent in the `Authorization` header or in the form.

    Raises:
        ValueError: If `token_url` is not encrypted, or `auth_method` is unknown.
        TypeError: If `client_id` or `client_secret` is not a str, or `scopes` is one.
        DiscoveryError: If `token_url` is not an http or https URL.
    """

    def __init__(
        self,
        token_url: str,
        client_id: str,
        client_secret: str,
        *,
        scopes: Iterable[str] = (),
        parameters: Mapping[str, str] | None = None,
        auth_method: Literal["client_secret_basic", "client_secret_post"] = "client_secret_basic",
    ) -> None:
        if not (isinstance(client_id, str) and isinstance(client_secret, str)):
            raise TypeError("client_id and client_secret must be str")
        if isinstance(scopes, str):
            raise TypeError("scopes must be a list of scope names")
        self._token_url = _parse_token_url(token_url)
        self._client_id = client_id
        self._client_secret = client_secret
        self._headers = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
        self._form = {"grant_type": "client_credentials", **(parameters or {})}
        self._token: _CachedToken | None = None
        if scope := " ".join(scopes):
            self._form["scope"] = scope
        self._add_client_authentication(auth_method)

    def __repr__(self) -> str:
        return f"OAuthClientCredentials({redact_url(self._token_url)!r}, {self._client_id!r})"

    def get_cached_token(self) -> str | None:
        """Return the cached token, or None if there is none or it has expired."""
        token = self._token
        return token.value if token and time() < token.expiry_time else None

    def is_refresh_due(self) -> bool:
        """Return whether the cached token is about to expire."""
        return self._token is not None and time() >= self._token.refresh_time

    def invalidate_token(self, rejected_token: str) -> None:
        """Remove `rejected_token` from the cache, unless it has already been replaced."""
        if self._token and self._token.value == rejected_token:
            self._token = None

    async def fetch_token(self, post_form: PostForm) -> str:
        """Request a token with `post_form`, cache it and return it.

        Raises:
            AuthTokenError: If the request fails.
        """
        self._token = await self._request_token(post_form)
        return self._token.value

    def _add_client_authentication(self, auth_method: str) -> None:
        if auth_method == "client_secret_basic":
            user_and_password = f"{quote(self._client_id, safe='')}:{quote(self._client_secret, safe='')}"
            self._headers["Authorization"] = f"Basic {b64encode(user_and_password.encode()).decode()}"
        elif auth_method == "client_secret_post":
            self._form |= {"client_id": self._client_id, "client_secret": self._client_secret}
        else:
            raise ValueError(f"auth_method must be 'client_secret_basic' or 'client_secret_post', not {auth_method!r}")

    async def _request_token(self, post_form: PostForm) -> _CachedToken:
        request_time = time()
        try:
            body = await post_form(self._token_url, urlencode(self._form).encode(), dict(self._headers))
            response = msgspec.json.decode(body, type=_TokenResponse, strict=False)
        except A2AError as error:
            raise self._build_error(_describe_failure(error), retryable=is_transient(error)) from None
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise self._build_error(f"the response is not a token response ({error})") from None
        # The value is opaque, and some issuers mislabel bearer tokens. These types need proof of possession.
        if not response.access_token or (response.token_type or "").lower() in ("dpop", "mac"):
            raise self._build_error("the response contains no bearer token")
        lifetime = response.expires_in or _DEFAULT_LIFETIME
        expiry_time = request_time + lifetime
        return _CachedToken(response.access_token, expiry_time - min(_REFRESH_MARGIN, lifetime / 2), expiry_time)

    def _build_error(self, cause: str, *, retryable: bool = False) -> AuthTokenError:
        if self._client_secret:
            for secret in (self._client_secret, urlencode({"": self._client_secret})[1:]):
                cause = cause.replace(secret, "[secret]")
        return AuthTokenError(
            f"The token request to {redact_url(self._token_url)} failed: {cause}", retryable=retryable
        )


def _parse_token_url(token_url: str) -> URL:
    url = parse_url(token_url)
    if url.scheme == "https" or is_loopback(url.host or ""):
        return url
    raise ValueError(f"token_url must use https, because client_secret is sent to it: {redact_url(url)}")


def _describe_failure(error: A2AError) -> str:
    if isinstance(error, HTTPStatusError):
        with suppress(msgspec.DecodeError, ValueError):
            if description := msgspec.json.decode(error.body, type=_ErrorResponse).error_description:
                return f"{error} ({description!r})"
    return str(error)
