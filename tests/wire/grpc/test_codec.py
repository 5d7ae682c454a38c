"""The gRPC codecs round-trip every value, and agree with protobuf's own JSON mapping."""

from contextlib import suppress

import pytest
from a2a.types import a2a_pb2
from google.protobuf.json_format import MessageToDict
from hypothesis import given
from hypothesis import strategies as st

from a2a_async import (
    EncodingError,
    HTTPStatusError,
    InvalidAgentResponseError,
    InvalidParamsError,
    Message,
    Part,
    Role,
    UnsupportedOperationError,
    model,
)
from a2a_async.wire import decoding
from a2a_async.wire import operations as ops
from a2a_async.wire.grpc import GRPC, GRPC_03
from a2a_async.wire.grpc.codec import HEARTBEAT, pack_events, read_event_id, unpack_events, write_event_id
from a2a_async.wire.grpc.values import MAX_DEPTH
from tests.wire import values
from tests.wire.test_cards import V1_CARD, decode_card
from tests.wire.values import run_seeded, to_server_value

MAX_FIELD_COUNT = 1000

for_each_codec = pytest.mark.parametrize("codec", [GRPC, GRPC_03], ids=["1.0", "0.3"])


def build_data_message(data):
    return Message([Part(data=data)], role=Role.AGENT, message_id="m")


def build_nested_object(depth):
    return {"a": build_nested_object(depth - 1)} if depth else 1


@for_each_codec
@run_seeded(80)
@given(st.data())
def test_requests_round_trip(codec, data):
    operation = data.draw(st.sampled_from(list(codec.rpcs)))
    request = data.draw(values.REQUESTS[operation.request_type])
    if codec is GRPC_03:
        request = values.remove_fields_missing_in_v03_proto(request)
    assert codec.read_request(operation, codec.write_request(operation, request), MAX_FIELD_COUNT) == request


@for_each_codec
@run_seeded(60)
@given(values.EVENTS)
def test_events_and_replies_round_trip(codec, event):
    if codec is GRPC_03:
        event = values.remove_fields_missing_in_v03_proto(event)
    assert codec.read_event(codec.write_event(to_server_value(event))) == event
    if isinstance(event, model.Task | Message):
        assert codec.read_reply(ops.SEND, codec.write_reply(ops.SEND, to_server_value(event))).event == event


@run_seeded(60)
@given(values.EVENTS)
def test_a2a_sdk_parses_events_with_ids(event):
    data = GRPC.write_event(to_server_value(event)) + write_event_id("run-7")
    document = MessageToDict(a2a_pb2.StreamResponse.FromString(data))
    assert decoding.convert_document(document, model.StreamResponse).event == event
    assert (GRPC.read_event(data), read_event_id(data)) == (event, "run-7")
    unpacked = unpack_events(pack_events([data, GRPC.write_event(to_server_value(event)) + write_event_id("run-8")]))
    assert [(GRPC.read_event(item), read_event_id(item)) for item in unpacked] == [(event, "run-7"), (event, "run-8")]


@for_each_codec
def test_card_round_trips(codec):
    flows = {"clientCredentials": {"tokenUrl": "http://127.0.0.1/token", "scopes": {"read": "Read"}}}
    card = decode_card(V1_CARD | {"securitySchemes": {"key": {"oauth2SecurityScheme": {"flows": flows}}}})
    decoded = decoding.convert_document(
        codec.read_reply(ops.GET_EXTENDED_CARD, codec.write_reply(ops.GET_EXTENDED_CARD, card)), model.AgentCard
    )
    decoded.supported_interfaces[0].protocol_version = "0.3"
    assert decoded == card


@for_each_codec
@pytest.mark.parametrize("value", [0, 7, 2**53, 2**53 + 1, -(2**63), 10**40, 2.0, -0.0, 1e300, 0.1, str(2**63), True])
def test_numbers_keep_their_value_and_type(codec, value):
    assert repr(codec.read_event(codec.write_event(build_data_message([value]))).data) == repr([value])


def test_other_implementations_get_a_large_integer_as_its_exact_digits():
    response = a2a_pb2.StreamResponse.FromString(GRPC.write_event(build_data_message({"id": 2**53 + 1, "count": 3})))
    assert MessageToDict(response.message.parts[0].data) == {"id": "9007199254740993", "count": 3}


@for_each_codec
def test_nesting_is_accepted_up_to_the_limit_of_protobuf_parsers(codec):
    message = build_data_message(build_nested_object(MAX_DEPTH))
    task = model.Task(id="t", status=model.TaskStatus(model.TaskState.FAILED, message))
    assert codec.read_event(codec.write_event(to_server_value(task))) == task
    with pytest.raises(EncodingError, match="30 levels"):
        codec.write_event(build_data_message(build_nested_object(MAX_DEPTH + 1)))


@pytest.mark.parametrize("data", [float("nan"), "\ud800", object()], ids=["nan", "surrogate", "object"])
def test_value_that_protobuf_cannot_represent_is_an_encoding_error(data):
    with pytest.raises(EncodingError, match="gRPC"):
        GRPC.write_request(ops.SEND, model.SendMessageRequest(message=build_data_message(data)))


def test_nan_from_a_peer_is_rejected():
    request = a2a_pb2.SendMessageRequest(message={"parts": [{"data": {"number_value": float("nan")}}]})
    with pytest.raises(InvalidParamsError, match="NaN"):
        GRPC.read_request(ops.SEND, request.SerializeToString(), MAX_FIELD_COUNT)


def test_field_limit_counts_nested_fields_and_not_bytes():
    def read_parts(parts):
        request = a2a_pb2.SendMessageRequest(message={"parts": parts})
        return GRPC.read_request(ops.SEND, request.SerializeToString(), MAX_FIELD_COUNT).message.parts

    assert len(read_parts([{"raw": b"\x12\x00" * 10_000}] * 499)) == 499
    with pytest.raises(HTTPStatusError, match="max_request_values"):
        read_parts([{"text": "text"}] * 500)


def test_heartbeat_is_no_event():
    assert (GRPC.read_event(HEARTBEAT), read_event_id(HEARTBEAT)) == (None, None)


def test_v03_rejects_what_its_schema_cannot_express():
    with pytest.raises(UnsupportedOperationError, match="ListTasks"):
        GRPC_03.write_request(ops.LIST, model.ListTasksRequest())
    with pytest.raises(UnsupportedOperationError, match="reference_task_ids"):
        GRPC_03.write_request(ops.SEND, model.SendMessageRequest(message=Message([], reference_task_ids=["t"])))


@for_each_codec
@run_seeded(100)
@given(values.EVENTS, st.integers(0, 255), st.integers(0, 255))
def test_corrupt_bytes_raise_only_protocol_errors(codec, event, index, byte):
    data = bytearray(codec.write_event(to_server_value(event)))
    data[index % len(data)] = byte
    for operation in codec.rpcs:
        for max_field_count in (10, MAX_FIELD_COUNT):
            with suppress(InvalidParamsError, HTTPStatusError):
                codec.read_request(operation, bytes(data), max_field_count)
        with suppress(InvalidAgentResponseError):
            codec.read_reply(operation, bytes(data))
