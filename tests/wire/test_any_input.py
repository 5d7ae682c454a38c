"""No input makes a decoder raise anything but this package's errors."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from a2a_async import A2AError, AgentCard, ProtocolError
from a2a_async.wire import CODECS, JsonRpc, decoding
from a2a_async.wire import errors as wire_errors
from a2a_async.wire.jsonrpc import read_envelope
from a2a_async.wire.operations import OPERATIONS
from tests.wire import values
from tests.wire.test_cards import V03_CARD, V1_CARD
from tests.wire.values import encode_json, run_seeded

VOCABULARY = """
    result error params code message data details reason task statusUpdate artifactUpdate kind id taskId
    status state timestamp artifact artifacts history parts text raw file bytes metadata role index
    append type content input inputType output progress to name skills capabilities url security
    securitySchemes schemes scheme authentication protocolVersion additionalInterfaces
    supportedInterfaces pushNotificationConfig configuration configs tasks value data_part_compat
    fileWithBytes config parent msg provider tags
    status-update artifact-update completed user http
"""
WORDS = VOCABULARY.split()
EDGE_VALUES = [
    None,
    True,
    0,
    -32001,
    1.5,
    10**30,
    "",
    "\ud800",
    "0001-01-01T00:00:00+23:59",
    [],
    {},
    [None],
    [[]],
    [{}],
]
ANY_JSON = values.build_json_values(st.sampled_from([*EDGE_VALUES, *WORDS]), st.sampled_from(WORDS))


def run_all_decoders(body):
    with suppress(ProtocolError):
        read_envelope(body)
    with suppress(ValueError):  # Discovery makes this a DiscoveryError.
        decoding.decode(body, AgentCard)
    assert isinstance(wire_errors.decode_error_response(400, body, None), A2AError)
    for codec in CODECS.values():
        for name in (b"", b"error", b"task", b"state", b"artifact", b"progress"):
            with suppress(A2AError):
                codec.read_event(name, body)
        for operation in OPERATIONS:
            with suppress(A2AError):
                codec.read_reply(operation, body)
            with suppress(ProtocolError):  # Anything else would be a 500.
                if isinstance(codec, JsonRpc):
                    codec.select_dialect(Raw(body)).read_request(operation, Raw(body))
                else:
                    codec.read_request(operation, {}, body)


def iterate_mutations(value):
    """Yield copies of a JSON value in which one member, at any depth, is replaced by an edge value."""
    yield from EDGE_VALUES
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: changed} for changed in iterate_mutations(item))
    elif isinstance(value, list) and value:
        yield from ([changed, *value[1:]] for changed in iterate_mutations(value[0]))


@run_seeded(300)
@given(ANY_JSON)
def test_any_json(value):
    run_all_decoders(encode_json(value))


MESSAGE = {"role": "user", "parts": [{"file": {"bytes": "AA"}, "metadata": {}}]}
WEBHOOK = {"pushNotificationConfig": {"url": "u", "authentication": {"schemes": ["Bearer"]}}}
VALID_DOCUMENTS = {
    "card": V1_CARD,
    "old card": V03_CARD,
    "task": {"id": "t", "status": {"state": "working", "message": MESSAGE, "timestamp": "2025-01-01"}},
    "update": {"kind": "artifact-update", "index": 0, "artifact": {"append": True, "parts": [{"raw": "AA"}]}},
    "request": {"id": "t", "message": MESSAGE, "configuration": {"blocking": True, **WEBHOOK}},
    "error": {"error": {"code": -32001, "message": "no", "data": [{"reason": "TASK_NOT_FOUND"}]}},
    "plain task": {"id": "t", "input": [{}], "inputType": "parts", "output": 1, "artifacts": [{"type": "parts"}]},
    "plain event": {"to": "failed", "parts": [{"text": "a"}], "progress": 1, "artifact": {"content": "a"}},
}


@pytest.mark.parametrize("name", VALID_DOCUMENTS)
def test_valid_document_with_one_mutated_member(name):
    for value in iterate_mutations(VALID_DOCUMENTS[name]):
        run_all_decoders(encode_json(value))


@pytest.mark.parametrize("depth", [200, 900, 100_000])
@pytest.mark.parametrize("template", ["%s", '{"error":%s}', '{"id":"t","status":{"state":%s}}', '{"input":%s,"id":%s}'])
def test_deep_nesting(depth, template):
    nested = "[" * depth + "]" * depth
    run_all_decoders(template.replace("%s", nested).encode())


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"\xff",
        b'{"id":"\xff"}',
        b'{"error":"\xff"}',
        b'{"id":1e999}',
        b'{"id":' + b"9" * 5000 + b"}",
        b"{",
        b"NaN",
    ],
    ids=lambda body: json.dumps(body[:20].decode("latin-1")),
)
def test_bytes_that_are_not_json(body):
    run_all_decoders(body)
