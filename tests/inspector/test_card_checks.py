import pytest

from a2a_async import AgentCard
from a2a_async.inspector.card_checks import check_card
from a2a_async.wire import decoding

INTERFACE = {"url": "https://agent.example", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
SKILL = {"id": "a", "name": "A", "description": "Acts", "tags": ["test"]}
VALID_CARD = {
    "name": "Agent",
    "description": "Acts",
    "version": "1",
    "supportedInterfaces": [INTERFACE],
    "capabilities": {"streaming": True},
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "skills": [SKILL],
}


@pytest.mark.parametrize(
    ("changes", "expected_finding"),
    [
        ({}, None),
        ({"version": None}, "error version"),
        ({"version": 1}, "error version"),
        ({"skills": [SKILL | {"tags": []}]}, "error skills[0].tags"),
        ({"skills": [SKILL, SKILL]}, "error skills"),
        ({"capabilities": {"push_notifications": True}}, "error capabilities.push_notifications"),
        ({"capabilities": {"streaming": "true"}}, "error capabilities.streaming"),
        ({"securityRequirements": [{"schemes": {"key": {}}}]}, "error securityRequirements"),
        ({"supportedInterfaces": [INTERFACE | {"url": "http://0.0.0.0:80"}]}, "error supportedInterfaces[0].url"),
        ({"supportedInterfaces": [INTERFACE | {"url": "/rpc"}]}, "error supportedInterfaces[0].url"),
        ({"supportedInterfaces": [INTERFACE | {"url": "http://agent.example"}]}, "warning supportedInterfaces[0].url"),
        (
            {"supportedInterfaces": [INTERFACE | {"protocolVersion": "1.0.0"}]},
            "warning supportedInterfaces[0].protocolVersion",
        ),
        ({"vendorField": 1}, "note vendorField"),
        ({"preferredTransport": "JSONRPC"}, "note preferredTransport"),
    ],
)
def test_each_departure_has_one_finding(changes, expected_finding):
    document = VALID_CARD | changes
    findings = check_card(document, decoding.convert_document(VALID_CARD | changes, AgentCard))
    assert [f"{finding.severity} {finding.path}" for finding in findings] == list(filter(None, [expected_finding]))
