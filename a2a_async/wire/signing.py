"""Card signatures: JWS over the card's RFC 8785 canonical form. Requires the extra `jose`."""

import json
import warnings
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

from a2a_async import jsontext
from a2a_async.errors import SignatureError, require_extra
from a2a_async.model import AgentCard, AgentCardSignature

with require_extra("jose"):
    import rfc8785
    from joserfc import jwk, jws
    from joserfc.errors import JoseError, SecurityWarning

ALGORITHMS = ["ES256", "ES384", "ES512", "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "EdDSA", "Ed25519"]
"""Asymmetric algorithms only, so that a public key can never be used as a shared secret."""

# RFC 9864 renames EdDSA, and joserfc warns about that, but a2a-sdk accepts only the old name.
_ALGORITHMS_BY_CURVE = {"P-256": "ES256", "P-384": "ES384", "P-521": "ES512", "Ed25519": "EdDSA"}
ignore_security_warnings = partial(warnings.catch_warnings, action="ignore", category=SecurityWarning)

_MAX_SIGNATURE_COUNT = 16  # Each signature costs one verification per key and payload.
_EMPTY_VALUES: tuple[object, ...] = ("", [], {}, None)
_V03_DEFAULTS = {"protocolVersion": "0.3.0", "preferredTransport": "JSONRPC"}

JWS_REGISTRY = jws.JWSRegistry(algorithms=ALGORITHMS, strict_check_header=False)
JWS_REGISTRY.max_header_length = 2**16  # `x5c` contains a certificate chain.
JWS_REGISTRY.max_signature_length = 2**12
JWS_REGISTRY.max_payload_length = 2**26


def sign_card(card: AgentCard, private_jwk: dict[str, Any]) -> AgentCardSignature:
    """Sign the 1.0 fields of `card` with the JSON Web Key `private_jwk`, in the form that the official SDKs verify."""
    key = jwk.import_key(private_jwk)
    algorithm = private_jwk.get("alg") or _ALGORITHMS_BY_CURVE.get(private_jwk.get("crv", ""), "RS256")
    header = {"alg": algorithm, "typ": "JOSE", "kid": key.kid or key.thumbprint()}
    payload = rfc8785.dumps(_remove_empty_values(_remove_signatures(jsontext.to_builtins(card))))
    with ignore_security_warnings():
        token = jws.serialize_compact(header, payload, key, ALGORITHMS)
    protected, _, signature = token.split(".")
    return AgentCardSignature(protected, signature)


def verify_card(card: AgentCard, document: dict[str, Any], jwks: dict[str, Any]) -> None:
    """Check that a trusted key signed a card.

    Args:
        card: The decoded card.
        document: The JSON from which `card` was decoded.
        jwks: The trusted keys: a JSON Web Key Set or one key. Keys of unsupported types are ignored.

    Raises:
        SignatureError: No key in `jwks` verifies a signature of `card`.
    """
    keys = import_keys(jwks)
    signatures = card.signatures[:_MAX_SIGNATURE_COUNT]
    for payload in _iterate_payloads(card, _remove_signatures(document)):
        encoded_payload = urlsafe_b64encode(payload).rstrip(b"=").decode()
        if any(_is_valid_signature(signature, encoded_payload, key) for signature, key in product(signatures, keys)):
            return
    if not signatures:
        cause = "it is not signed"
    else:
        cause = "no trusted key made its signature" if keys else "`card_keys` contains no key of a supported type"
    raise SignatureError(f"The card of {card.name!r} cannot be trusted: {cause}")


def import_keys(jwks: dict[str, Any]) -> list[jwk.Key]:
    """Return the keys of supported types in `jwks`, a JSON Web Key Set or one key."""
    keys: list[jwk.Key] = []
    for entry in jwks.get("keys", [jwks]):
        with suppress(JoseError, ValueError, KeyError, TypeError), ignore_security_warnings():  # RFC 7517, section 5
            keys.append(jwk.import_key(entry))
    return keys


def _is_valid_signature(signature: AgentCardSignature, encoded_payload: str, key: jwk.Key) -> bool:
    token = f"{signature.protected}.{encoded_payload}.{signature.signature}"
    with suppress(JoseError, ValueError, TypeError, RecursionError), ignore_security_warnings():
        jws.deserialize_compact(token, key, registry=JWS_REGISTRY)
        return True
    return False


def _iterate_payloads(card: AgentCard, document: dict[str, Any]) -> Iterator[bytes]:
    """Yield each serialization that a signer may have used. Implementations differ in the values that they omit."""
    fields = _remove_signatures(jsontext.to_builtins(card))
    for form in (_remove_empty_values(fields), _remove_default_values(fields), document):
        with suppress(ValueError):  # RFC 8785 has no form for an integer beyond 2**53.
            yield rfc8785.dumps(form)
    yield _serialize_as_v03_sdk(document)


def _remove_signatures(document: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in document.items() if name != "signatures"}


def _remove_empty_values(value: Any) -> Any:
    """Return the official SDKs' form of `value`, which omits every empty value, even of a required field."""
    if isinstance(value, dict):
        members = {name: _remove_empty_values(item) for name, item in value.items()}
        return {name: item for name, item in members.items() if item not in _EMPTY_VALUES}
    if isinstance(value, list | tuple):
        return [item for item in map(_remove_empty_values, value) if item not in _EMPTY_VALUES]
    return value


def _remove_default_values(value: Any, parent_name: str = "") -> Any:
    """Return the specification's form of `value`, which omits a default value unless its field is required."""
    if isinstance(value, list):
        return [_remove_default_values(item, parent_name) for item in value]
    if not isinstance(value, dict) or parent_name == "params":
        return value
    return {
        name: _remove_default_values(item, name)
        for name, item in value.items()
        if item not in ("", [], False) or _has_presence(name, parent_name)
    }


def _has_presence(name: str, parent_name: str) -> bool:
    """Return whether the specification marks the field `name` of `parent_name` as REQUIRED or `optional`."""
    if name == "description":
        return parent_name in ("", "skills")
    return name not in ("tenant", "list", "bearerFormat", "refreshUrl", "oauth2MetadataUrl", "pkceRequired")


def _serialize_as_v03_sdk(document: dict[str, Any]) -> bytes:
    """Return a2a-sdk 0.3's payload, which omits the defaults of its own models and escapes non-ASCII characters."""
    fields = {name: value for name, value in document.items() if value != _V03_DEFAULTS.get(name)}
    if isinstance(schemes := fields.get("securitySchemes"), dict):
        fields["securitySchemes"] = {
            name: scheme | {"type": None} if isinstance(scheme, dict) else scheme for name, scheme in schemes.items()
        }
    return json.dumps(_remove_empty_values(fields), separators=(",", ":"), sort_keys=True).encode()
