"""A2A 0.3 over HTTP+JSON round-trips every value, and passes the strict parser of a2a-sdk's 0.3 schema."""

import json
from base64 import b64encode

import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2
from google.protobuf.json_format import MessageToDict, Parse
from hypothesis import given
from hypothesis import strategies as st

from a2a_async import HTTPStatusError, Part, TaskNotCancelableError, TaskNotFoundError
from a2a_async.wire import REST_03
from a2a_async.wire import operations as ops
from a2a_async.wire.errors import decode_error_response
from tests.wire import values
from tests.wire.test_round_trips import round_trip_request
from tests.wire.values import encode_event, encode_json, remove_fields_missing_in_v03_proto, run_seeded


def decode_part(part):
    return REST_03.read_event(b"", encode_json({"message": {"content": [part]}})).parts[0]


@run_seeded(80)
@given(st.data())
def test_requests_round_trip(data):
    operation = data.draw(st.sampled_from([item for item in ops.OPERATIONS if REST_03.get_route(item)]))
    request = remove_fields_missing_in_v03_proto(data.draw(values.REQUESTS[operation.request_type]))
    assert round_trip_request(REST_03, operation, request) == request


@run_seeded(60)
@given(values.EVENTS)
def test_events_round_trip_through_the_strict_parser(event):
    _, data = encode_event(REST_03, remove_fields_missing_in_v03_proto(event))
    assert REST_03.read_event(b"", data) == event
    assert REST_03.read_event(b"", encode_json(MessageToDict(Parse(data, a2a_v0_3_pb2.StreamResponse())))) == event


@pytest.mark.parametrize("content", [b"\xfb\xff\0", b64encode(b"\xfb\xff\0")], ids=["bytes", "base64_text"])
def test_file_is_read_with_or_without_a2a_sdks_second_base64_layer(content):
    assert decode_part({"file": {"fileWithBytes": b64encode(content).decode()}}) == Part(raw=b"\xfb\xff\0")


def test_part_in_the_jsonrpc_schema_is_not_unwrapped():
    assert decode_part({"kind": "data", "data": {"data": 1}}) == decode_part({"data": {"data": {"data": 1}}})


def test_webhook_body_may_be_only_the_config():
    body = encode_json({"pushNotificationConfig": {"url": "u"}})
    webhook = REST_03.read_request(ops.CREATE_WEBHOOK, {"taskId": "t", "configId": "w"}, body)
    assert (webhook.task_id, webhook.id, webhook.url) == ("t", "w", "u")


def test_omitted_blocking_is_false():
    request = json.dumps({"message": {"content": []}, "configuration": {}}).encode()
    assert REST_03.read_request(ops.SEND, {}, request).configuration.return_immediately


@pytest.mark.parametrize(
    ("status", "body", "error_type"),
    [
        (404, b'{"message":"Task not found"}', TaskNotFoundError),
        (409, b'{"message":"Task cannot be canceled"}', TaskNotCancelableError),
        (404, b'{"detail":"Not Found"}', HTTPStatusError),
        (401, b'{"message":"Unauthorized"}', HTTPStatusError),
    ],
)
def test_a2a_sdk_errors_are_identified_by_status(status, body, error_type):
    assert type(REST_03.refine_error(decode_error_response(status, body, None))) is error_type
