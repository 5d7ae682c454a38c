"""Authentication schemes. The card's security schemes are derived from them, so it declares what is enforced."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from a2a_async.concurrency import await_if_needed


@dataclass(frozen=True, slots=True)
class Identity:
    """An authenticated caller. Return it instead of a name to give skills the caller's claims.

    Attributes:
        name: The caller's name, which owns the caller's tasks.
        claims: JSON values that the credentials assert. `scope` or `scp` lists the granted scopes.
    """

    name: str
    claims: dict[str, Any] = field(default_factory=dict)


type AuthResult = str | Identity | None
type SecretVerifier = Callable[[str], AuthResult | Awaitable[AuthResult]]
type AuthFunction = Callable[[Any], AuthResult | Awaitable[AuthResult]]


class Auth(ABC):
    """The base class of authentication schemes.

    Attributes:
        name: The key of `scheme` in the card.
        scheme: The SecurityScheme that the card declares, if any.
        challenge: The value for the `WWW-Authenticate` header of a 401 response.
    """

    name = ""
    scheme: dict[str, Any] | None = None
    challenge = ""

    @abstractmethod
    async def identify(self, request: Any) -> AuthResult:
        """Return the caller's name or Identity, or None if `request` has no valid credentials.

        Args:
            request: The front end's native request. On every front end it has case-insensitive `headers`.
        """


class _SecretAuth(Auth):
    def __init__(self, secrets: Mapping[str, str | Identity] | SecretVerifier) -> None:
        self._verifier = secrets if callable(secrets) else _build_verifier(secrets)

    async def _verify_secret(self, secret: str) -> AuthResult:
        return await await_if_needed(self._verifier(secret)) if secret else None


class BearerAuth(_SecretAuth):
    """Authenticates the token in `Authorization: Bearer`.

    Args:
        tokens: A mapping of each token to its caller, or a plain or async function that returns a token's
            caller or None. A caller is a name or an Identity.

    Raises:
        ValueError: If a token or a name is empty or not a string.
    """

    name = "bearer"
    challenge = "Bearer"

    def __init__(self, tokens: Mapping[str, str | Identity] | SecretVerifier) -> None:
        super().__init__(tokens)
        self.scheme = {"httpAuthSecurityScheme": {"scheme": "bearer"}}

    async def identify(self, request: Any) -> AuthResult:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        return await self._verify_secret(token.strip() if scheme.lower() == "bearer" else "")


class ApiKeyAuth(_SecretAuth):
    """Authenticates an API key in a header.

    Args:
        keys: A mapping or a function, as for BearerAuth.
        header: The name of the header.

    Raises:
        ValueError: If a key or a name is empty or not a string.
    """

    name = "apiKey"
    challenge = "ApiKey"

    def __init__(self, keys: Mapping[str, str | Identity] | SecretVerifier, *, header: str = "X-API-Key") -> None:
        super().__init__(keys)
        self._header = header
        self.scheme = {"apiKeySecurityScheme": {"location": "header", "name": header}}

    async def identify(self, request: Any) -> AuthResult:
        return await self._verify_secret(request.headers.get(self._header, "").strip())


class HostAuth(Auth):
    """Delegates to a function that reads the caller whom the host application has authenticated."""

    def __init__(self, function: AuthFunction) -> None:
        self._function = function

    async def identify(self, request: Any) -> AuthResult:
        return await await_if_needed(self._function(request))


def normalize_auth(auth: Auth | Sequence[Auth] | AuthFunction | None) -> Sequence[Auth]:
    """Return the schemes for the `auth` setting of a server, or raise TypeError."""
    if auth is None:
        return ()
    if callable(auth):
        return [HostAuth(auth)]
    schemes = [auth] if isinstance(auth, Auth) else auth
    if not schemes or not all(isinstance(scheme, Auth) for scheme in schemes):
        raise TypeError("auth must be an Auth such as BearerAuth({token: name}), a list of them, or a function")
    return schemes


def _build_verifier(secrets: Mapping[str, str | Identity]) -> SecretVerifier:
    if not isinstance(secrets, Mapping) or not all(_is_valid_entry(*entry) for entry in secrets.items()):
        raise ValueError("Expected a function, or a mapping of each secret to its caller's name, neither empty")
    # The time to look up a digest does not depend on how much of a guess is correct.
    callers = {_hash_secret(secret.strip()): caller for secret, caller in secrets.items()}
    return lambda secret: callers.get(_hash_secret(secret))


def _is_valid_entry(secret: object, caller: object) -> bool:
    name = caller.name if isinstance(caller, Identity) else caller
    return all(isinstance(value, str) and value for value in (secret, name))


def _hash_secret(secret: str) -> bytes:
    return sha256(secret.encode(errors="surrogatepass")).digest()
