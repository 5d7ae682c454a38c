"""Authentication by JSON Web Token. It requires the extra `jose`."""

import asyncio
import logging
from importlib import import_module
from math import inf
from time import monotonic
from typing import Any
lazy from urllib.request import getproxies_environment

lazy import aiohttp
lazy from joserfc import jwk, jws, jwt
lazy from joserfc.errors import JoseError
lazy from yarl import URL

from a2a_async.concurrency import start_detached_task
from a2a_async.errors import UnavailableError
from a2a_async.server.auth import BearerAuth, Identity
lazy from a2a_async.client.transports.pool import select_proxy
lazy from a2a_async.wire.signing import JWS_REGISTRY, ignore_security_warnings, import_keys

logger = logging.getLogger(__name__)

_KEY_SET_TTL = 600  # It also bounds the time for which a withdrawn key is accepted.
_MIN_FETCH_INTERVAL = 10  # Tokens with unknown key ids cannot cause more frequent fetches.
_FETCH_TIMEOUT = 10
_REFRESH_WAIT = 0.5  # how long a refresh may delay a request that a cached key can serve
_CLOCK_SKEW = 60


class JWTAuth(BearerAuth):
    """Accepts an unexpired bearer token that a trusted public key has signed. Skills receive its claims.

    Args:
        jwks: A JSON Web Key Set, or its URL.
        issuer: The required `iss` claim.
        audience: The required `aud` claim.
        claim: The claim that holds the caller's name.

    Raises:
        ValueError: If `issuer` or `audience` is empty, or the key set has no key of a supported type.
        ModuleNotFoundError: If the extra `jose` is not installed.
    """

    name = "jwt"

    def __init__(self, jwks: str | dict[str, Any], *, issuer: str, audience: str, claim: str = "sub") -> None:
        import_module("a2a_async.wire.signing")  # A missing extra must fail now, not at the first request.
        if not (issuer and audience):
            raise ValueError("JWTAuth requires an issuer and an audience")
        super().__init__(self._verify_token)
        self.scheme = {"httpAuthSecurityScheme": {"scheme": "bearer", "bearerFormat": "JWT"}}
        self._remote_keys = _RemoteKeySet(jwks) if isinstance(jwks, str) else None
        self._static_keys = [] if isinstance(jwks, str) else import_keys(jwks)
        if not (self._remote_keys or self._static_keys):
            raise ValueError("jwks has no key of a supported type")
        self._issuer = issuer
        self._audience = audience
        self._name_claim = claim

    async def _verify_token(self, token: str) -> Identity | None:
        try:
            key_id = jws.extract_compact(token.encode(), registry=JWS_REGISTRY).headers().get("kid")
        except (JoseError, ValueError, TypeError, AttributeError, RecursionError) as error:
            logger.info("A malformed token was rejected: %s", type(error).__name__)
            return None
        remote_keys = self._remote_keys
        keys = await remote_keys.find_keys(key_id) if remote_keys else _select_keys(self._static_keys, key_id)
        if not keys:
            logger.info("A token was rejected: the key set does not have its key")
        for key in keys:
            if claims := self._decode_claims(token, key):
                name = claims.get(self._name_claim)
                return Identity(name, claims) if isinstance(name, str) else None
        return None

    def _decode_claims(self, token: str, key: jwk.Key) -> dict[str, Any] | None:
        validator = jwt.JWTClaimsRegistry(
            leeway=_CLOCK_SKEW,
            iss={"essential": True, "value": self._issuer},
            aud={"essential": True, "value": self._audience},
            exp={"essential": True},
        )
        try:
            with ignore_security_warnings():
                claims = jwt.decode(token, key, registry=JWS_REGISTRY).claims
            validator.validate(claims)
        except (JoseError, ValueError, TypeError, RecursionError) as error:
            logger.info("A token was rejected: %s", type(error).__name__)
            return None
        return claims


class _RemoteKeySet:
    """Caches the key set at `url`. While the issuer is unreachable, the cached keys stay in use."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._keys: list[jwk.Key] | None = None
        self._expiry_time = -inf
        self._last_attempt_time = -inf
        self._refresh_deadline = -inf
        self._fetch_task: asyncio.Task[None] | None = None

    async def find_keys(self, key_id: object) -> list[jwk.Key]:
        """Return the keys that may have the id `key_id`, or raise UnavailableError if none were ever fetched."""
        if not _select_keys(self._keys or [], key_id):  # The issuer may have just added it.
            await self._refresh_keys(wait_for_completion=True)
        elif monotonic() >= self._expiry_time:
            await self._refresh_keys(wait_for_completion=False)
        if self._keys is None:
            raise UnavailableError("The keys for verifying tokens cannot be fetched")
        return _select_keys(self._keys, key_id)

    async def _refresh_keys(self, *, wait_for_completion: bool) -> None:
        if self._fetch_task is None and monotonic() - self._last_attempt_time >= _MIN_FETCH_INTERVAL:
            self._refresh_deadline = monotonic() + _REFRESH_WAIT
            self._fetch_task = start_detached_task(self._fetch_keys())
        remaining_wait = self._refresh_deadline - monotonic()
        if self._fetch_task and (wait_for_completion or remaining_wait > 0):
            await asyncio.wait([self._fetch_task], timeout=None if wait_for_completion else remaining_wait)

    async def _fetch_keys(self) -> None:
        timeout = aiohttp.ClientTimeout(_FETCH_TIMEOUT)
        try:
            async with aiohttp.request("GET", self._url, timeout=timeout, proxy=_get_proxy(self._url)) as response:
                response.raise_for_status()
                entries = (await response.json(content_type=None))["keys"]
            self._keys = import_keys({"keys": entries})  # An empty result withdraws every key.
            self._expiry_time = monotonic() + _KEY_SET_TTL
        except Exception as error:
            # The text of a response error, and the repr of others, may include the proxy's credentials.
            cause = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else error
            logger.warning("The key set at %s cannot be fetched: %s: %s", self._url, type(error).__name__, cause)
        finally:
            self._last_attempt_time = monotonic()
            self._fetch_task = None


def _get_proxy(url: str) -> URL | None:
    """Return the proxy from `HTTPS_PROXY`. An http URL uses none, since a proxy could replace its keys."""
    return select_proxy(URL(url), getproxies_environment()) if url.startswith("https:") else None


def _select_keys(keys: list[jwk.Key], key_id: object) -> list[jwk.Key]:
    return [key for key in keys if key_id is None or key.kid in (key_id, None)]
