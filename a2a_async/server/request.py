"""What a front end knows about a request besides its parameters, and what the service derives from that."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct
from multidict import CIMultiDict, CIMultiDictProxy

from a2a_async import jsontext
from a2a_async.errors import HTTPStatusError, InvalidParamsError, VersionNotSupportedError
from a2a_async.wire import normalize_version

type Headers = CIMultiDict[str] | CIMultiDictProxy[str]

MAX_ID_LENGTH = 256
MIN_SECRET_LENGTH = 24


class MountLocation(Struct, frozen=True, gc=False):
    """Where a request reached the agent, before any forwarding headers are applied."""

    scheme: str
    host: str
    path: str  # percent-encoded, with no trailing slash


class RequestInfo:
    """A request, independent of the front end that received it. A front end may subclass it.

    Args:
        headers: The HTTP headers or gRPC metadata.
        address: The peer's IP address, if known.
    """

    __slots__ = ("address", "headers")

    def __init__(self, headers: Headers, address: str | None) -> None:
        self.headers = headers
        self.address = address

    def get_native_request(self) -> Any:
        """Return the object that `Auth.identify` receives. It must have a `headers` mapping."""
        return self

    def get_mount_location(self) -> MountLocation | None:
        """Return the location of the agent's HTTP routes, or None if the request does not reveal it."""
        return None


class CallContext(Struct):
    """An authorized request. `Service.authorize_request` creates it, and every operation requires it.

    Attributes:
        caller: The authenticated caller's name, or None if the server has no auth.
        extensions: The URIs of the extensions that the request activated.
        version: The protocol version. The front end sets it once it has selected a codec.
        idempotency_key: The `Idempotency-Key` header.
        last_event_id: The `Last-Event-ID` header.
        store_id: The `A2A-Store-ID` header, which a client sends when it resends a message.
        claims: What the caller's credentials assert, such as the claims of a JSON Web Token.
        request: The request that was authorized.
        pause_position: If set, a follow-up message is accepted only for the pause at this position of its task's log.
        has_volatile_metadata: Whether a repeat under `idempotency_key` may have other request metadata.
    """

    caller: str | None = None
    extensions: tuple[str, ...] = ()
    version: str = "1.0"
    idempotency_key: str | None = None
    last_event_id: str | None = None
    store_id: str | None = None
    claims: dict[str, Any] | None = None
    request: RequestInfo = RequestInfo(CIMultiDict(), None)
    pause_position: int | None = None
    has_volatile_metadata: bool = False

    def get_scope(self, tenant: str | None) -> str:
        """Return the string that marks a task as belonging to this caller in `tenant`."""
        if not tenant:
            return "" if self.caller is None else jsontext.encode([self.caller]).decode()
        return jsontext.encode([self.caller, validate_id("tenant", tenant)]).decode()

    def check_secret(self, name: str, value: str | None) -> None:
        """Raise InvalidParamsError if the server has no auth and `value`, the only proof of ownership, is short."""
        if self.caller is None and len(value or "") < MIN_SECRET_LENGTH:
            raise InvalidParamsError(
                f"This agent has no authentication, so {name} must be given with at least {MIN_SECRET_LENGTH} "
                "characters: another caller could guess a shorter one"
            )

    def check_scopes(self, required_scopes: Iterable[str]) -> None:
        """Raise HTTPStatusError (403) unless the claim `scope` or `scp` grants each of `required_scopes`."""
        claims = self.claims or {}
        granted = claims.get("scope") or claims.get("scp")
        granted_scopes = granted.split() if isinstance(granted, str) else granted if isinstance(granted, list) else []
        if missing_scopes := [scope for scope in required_scopes if scope not in granted_scopes]:
            raise HTTPStatusError(f"The credentials lack the required scope: {' '.join(missing_scopes)}", 403)


def parse_scope(scope: str) -> tuple[str | None, str | None]:
    """Return the caller and the tenant of a `scope` that `CallContext.get_scope` built."""
    values: list[str | None] = jsontext.decode(scope or "[null]")
    return values[0], values[1] if len(values) > 1 else None


def check_version(version: str | None, supported_versions: Sequence[str]) -> None:
    """Raise VersionNotSupportedError if the requested `version` is given and is not in `supported_versions`."""
    if version and version not in supported_versions and normalize_version(version) not in supported_versions:
        supported = ", ".join(supported_versions)
        raise VersionNotSupportedError(f"This endpoint supports A2A {supported}, not {version!r:.50}")


def validate_id(name: str, value: str) -> str:
    """Return `value`, or raise InvalidParamsError if the parameter `name` exceeds MAX_ID_LENGTH."""
    if len(value) > MAX_ID_LENGTH:
        raise InvalidParamsError(f"`{name}` is longer than {MAX_ID_LENGTH} characters")
    return value
