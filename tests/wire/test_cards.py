"""Cards of every version decode to the 1.0 model."""

import pytest

from a2a_async import AgentCard, AgentInterface, AgentProvider
from a2a_async.wire import JSONRPC, decoding, normalize_version
from a2a_async.wire.cards import fill_skill_modes, write_card
from a2a_async.wire.operations import GET_EXTENDED_CARD
from tests.wire.values import encode_json

URL = "http://127.0.0.1/a"
COMMON = {"name": "A", "description": "", "version": "1", "defaultInputModes": [], "defaultOutputModes": []}
SKILL = {"id": "s", "name": "S", "description": "", "tags": []}
API_KEY_SCHEME = {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}}
V1_CARD = COMMON | {
    "supportedInterfaces": [{"url": URL, "protocolBinding": "JSONRPC", "protocolVersion": "0.3"}],
    "capabilities": {"streaming": True, "extendedAgentCard": True},
    "skills": [SKILL | {"securityRequirements": [{"schemes": {"key": {"list": ["write"]}}}]}],
    "securitySchemes": {"key": API_KEY_SCHEME},
    "securityRequirements": [{"schemes": {"key": {"list": ["decode_card"]}}}],
}
V03_CARD = COMMON | {
    "url": URL,
    "protocolVersion": "0.3",
    "capabilities": {"streaming": True, "stateTransitionHistory": True},
    "supportsAuthenticatedExtendedCard": True,
    "skills": [SKILL | {"security": [{"key": ["write"]}]}],
    "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}},
    "security": [{"key": ["decode_card"]}],
}


def decode_card(document):
    return decoding.convert_document(document, AgentCard)


@pytest.mark.parametrize("document", [V03_CARD, V03_CARD | V1_CARD, V1_CARD | V03_CARD], ids=["0.3", "both", "mixed"])
def test_older_schemas_decode_as_v1(document):
    assert decode_card(document) == decode_card(V1_CARD)
    assert JSONRPC.read_reply(GET_EXTENDED_CARD, encode_json({"result": document})) == decode_card(V1_CARD)


def test_snake_case():
    names = {"supportedInterfaces": "supported_interfaces", "securityRequirements": "security_requirements"}
    assert decode_card({names.get(key, key): value for key, value in V1_CARD.items()}) == decode_card(V1_CARD)
    document = {"name": "A", "url": URL, "protocol_version": "0.3.0", "supports_authenticated_extended_card": True}
    card = decode_card(document | {"security_schemes": V03_CARD["securitySchemes"]})
    assert card.supported_interfaces == [AgentInterface(URL, "JSONRPC", "0.3.0")]
    assert card.capabilities.extended_agent_card and card.security_schemes == {"key": API_KEY_SCHEME}


@pytest.mark.parametrize(
    "requirement",
    [{"key": ["decode_card"]}, {"schemes": {"key": ["decode_card"]}}, {"schemes": {"key": {"list": ["decode_card"]}}}],
)
@pytest.mark.parametrize("member", ["security", "securityRequirements"])
def test_security_requirement_formats(member, requirement):
    assert decode_card({"name": "A", member: [requirement]}).security_requirements == V1_CARD["securityRequirements"]


def test_security_scheme_in_javascript_sdk_representation():
    scheme = {"scheme": {"$case": "apiKeySecurityScheme", "value": API_KEY_SCHEME["apiKeySecurityScheme"]}}
    assert decode_card({"name": "A", "securitySchemes": {"key": scheme}}).security_schemes == {"key": API_KEY_SCHEME}


def test_the_preferred_transport_comes_before_the_additional_ones():
    other = {"url": URL + "/rpc", "transport": "JSONRPC"}
    card = decode_card(V03_CARD | {"preferredTransport": "GRPC", "additionalInterfaces": [other]})
    assert card.supported_interfaces == [
        AgentInterface(URL, "GRPC", "0.3"),
        AgentInterface(other["url"], "JSONRPC", "0.3"),
    ]


def test_card_without_version_has_url_and_no_interfaces():
    document = {"name": "A", "url": URL, "capabilities": ["chat"], "skills": ["sum", {"name": "add"}]}
    card = decode_card(document | {"authentication": {"schemes": ["bearer"]}})
    assert (card.supported_interfaces, card.url) == ([], URL)
    assert [skill.id for skill in card.skills] == ["sum", "add"]
    assert card.security_schemes == {"bearer": {"httpAuthSecurityScheme": {"scheme": "bearer"}}}


def test_nulls_and_unknown_fields():
    assert decode_card(V1_CARD | {"provider": None, "signatures": None, "x-vendor": 1}) == decode_card(V1_CARD)


@pytest.mark.parametrize(
    ("version", "expected"), [("1.0.0", "1.0"), ("1", "1.0"), (" v1.0 ", "1.0"), ("0.3.26", "0.3")]
)
def test_version_ignores_patch_number(version, expected):
    assert normalize_version(version) == expected


def test_served_card_has_both_schemas_and_round_trips():
    document = write_card(decode_card(V1_CARD), plain_url=None)
    assert decode_card(document) == decode_card(V1_CARD)
    for member in ("url", "security", "supportsAuthenticatedExtendedCard"):
        assert document[member] == V03_CARD[member]
    assert document["securitySchemes"]["key"] == V03_CARD["securitySchemes"]["key"] | API_KEY_SCHEME


@pytest.mark.parametrize(
    ("fields", "attribute", "expected"),
    [
        ({"provider": "Example Org"}, "provider", AgentProvider("Example Org", "")),
        ({"provider": ["Example Org"]}, "provider", None),
        ({"version": 2}, "version", "2"),
        ({"description": {"en": "An agent"}}, "description", ""),
        ({"iconUrl": False}, "icon_url", None),
        ({"defaultInputModes": "text"}, "default_input_modes", ["text"]),
        ({"defaultInputModes": ["text", {}, None]}, "default_input_modes", ["text"]),
        ({"skills": [7]}, "skills", []),
        ({"signatures": "none"}, "signatures", []),
    ],
)
def test_mistyped_field_is_coerced_or_dropped_and_other_fields_are_kept(fields, attribute, expected):
    expected_card = decode_card(V1_CARD)
    setattr(expected_card, attribute, expected)
    assert decode_card(V1_CARD | fields) == expected_card


def test_mistyped_nested_field_keeps_its_siblings():
    interface = {"url": URL, "protocolBinding": "JSONRPC", "protocolVersion": 1.0}
    capabilities = {"streaming": "true", "pushNotifications": {}, "extensions": [{"uri": "urn:a", "params": []}]}
    skill = {"id": 1, "name": "S", "tags": "math", "examples": [{"input": "1+1"}, "2+2"]}
    card = decode_card(
        {"name": "A", "supportedInterfaces": [interface], "capabilities": capabilities, "skills": [skill]}
    )
    assert card.supported_interfaces == [AgentInterface(URL, "JSONRPC", "1.0")]
    assert card.capabilities.streaming is True
    assert card.has_extension("urn:a")
    assert (card.skills[0].id, card.skills[0].tags, card.skills[0].examples) == ("1", ["math"], ["2+2"])


def test_v03_card_without_url_has_an_interface_with_an_empty_url():
    card = decode_card({"name": "A", "protocolVersion": "0.3.0"})
    assert card.supported_interfaces == [AgentInterface("", "JSONRPC", "0.3.0")]


def test_every_v03_interface_is_listed_for_v03_clients():
    card = decode_card(V1_CARD)
    card.supported_interfaces += [AgentInterface("host:1", "GRPC", "1.0"), AgentInterface("host:2", "GRPC", "0.3")]
    assert write_card(card, plain_url=None)["additionalInterfaces"] == [
        {"url": URL, "transport": "JSONRPC"},
        {"url": "host:2", "transport": "GRPC"},
    ]


def test_skills_get_the_default_modes_only_where_they_have_none():
    modes = {"defaultInputModes": ["text/plain"], "defaultOutputModes": ["image/png"]}
    card = decode_card(V1_CARD | modes | {"skills": [SKILL | {"inputModes": ["audio/wav"]}]})
    original_skill = card.skills[0]
    [skill] = fill_skill_modes(card).skills
    assert (skill.input_modes, skill.output_modes) == (["audio/wav"], ["image/png"])
    assert original_skill.output_modes == []
