"""A card verifies in every form that a real signer uses, and never after a change."""

import json

import pytest
import rfc8785
from joserfc import jwk, jws

from a2a_async import AgentCard, SignatureError, jsontext
from a2a_async.wire import decoding
from a2a_async.wire.signing import sign_card, verify_card

KEY = jwk.ECKey.generate_key("P-256")
PUBLIC_KEY = KEY.as_dict(private=False)
INTERFACE = {"url": "http://127.0.0.1/a", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
SPECIFICATION_FORM = {
    "name": "Agént",
    "description": "",
    "version": "1",
    "supportedInterfaces": [INTERFACE],
    "capabilities": {"streaming": False, "extensions": [{"uri": "urn:a", "params": {"tenant": ""}}]},
    "defaultInputModes": [],
    "defaultOutputModes": [],
    "skills": [],
}
WITH_DEFAULTS = SPECIFICATION_FORM | {
    "supportedInterfaces": [INTERFACE | {"tenant": ""}],
    "capabilities": {
        "streaming": False,
        "extensions": [{"uri": "urn:a", "description": "", "required": False, "params": {"tenant": ""}}],
    },
    "securitySchemes": {},
}
SDK_FORM = {
    "name": "Agént",
    "version": "1",
    "supportedInterfaces": [INTERFACE],
    "capabilities": {"streaming": False, "extensions": [{"uri": "urn:a"}]},
}


def add_signature(document, payload, **header):
    registry = jws.JWSRegistry(strict_check_header=False)
    protected, _, signature = jws.serialize_compact({"alg": "ES256", **header}, payload, KEY, registry=registry).split(
        "."
    )
    return document | {"signatures": [{"protected": protected, "signature": signature}]}


def verify_document(document, jwks=PUBLIC_KEY):
    verify_card(decoding.convert_document(document, AgentCard), document, jwks)


def assert_verifies_until_changed(document, jwks=PUBLIC_KEY):
    verify_document(document, jwks)
    with pytest.raises(SignatureError, match="no trusted key"):
        verify_document(document | {"version": "2"}, jwks)


@pytest.mark.parametrize("form", [SPECIFICATION_FORM, SDK_FORM, WITH_DEFAULTS], ids=["specification", "sdk", "as_sent"])
def test_card_with_default_values_verifies(form):
    assert_verifies_until_changed(add_signature(WITH_DEFAULTS, rfc8785.dumps(form)))


def test_card_signed_by_a2a_sdk_v03_verifies():
    signed = {
        "name": "Agént",
        "url": "http://127.0.0.1/",
        "version": "1",
        "securitySchemes": {"a": {"scheme": "basic"}},
    }
    defaults = {"protocolVersion": "0.3.0", "preferredTransport": "JSONRPC", "skills": []}
    document = signed | defaults | {"securitySchemes": {"a": {"scheme": "basic", "type": "http"}}}
    payload = json.dumps(signed, separators=(",", ":"), sort_keys=True).encode()
    assert_verifies_until_changed(add_signature(document, payload))


def test_header_with_certificate_chain_verifies():
    assert_verifies_until_changed(add_signature(SDK_FORM, rfc8785.dumps(SDK_FORM), x5c=["QUJD" * 500] * 3))


def test_key_of_unknown_type_is_ignored():
    unknown_keys = [{"kty": "AKP", "alg": "ML-DSA-44", "pub": "AA"}, {"kty": "EC", "crv": "P-1", "x": "", "y": ""}]
    document = add_signature(SDK_FORM, rfc8785.dumps(SDK_FORM))
    assert_verifies_until_changed(document, {"keys": [*unknown_keys, PUBLIC_KEY]})
    with pytest.raises(SignatureError, match="no key of a supported type"):
        verify_document(document, {"keys": unknown_keys})


def test_own_signature_verifies():
    card = decoding.convert_document(WITH_DEFAULTS, AgentCard)
    card.signatures = [sign_card(card, KEY.as_dict(private=True))]
    assert_verifies_until_changed(jsontext.to_builtins(card))


@pytest.mark.parametrize("protected", ["", "!", "W10", "MQ", "eyJhbGciOltdfQ"])
def test_malformed_header_is_a_signature_error(protected):
    with pytest.raises(SignatureError):
        verify_document(SDK_FORM | {"signatures": [{"protected": protected, "signature": "AA"}]})
