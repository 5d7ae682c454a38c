"""Everything that is encoded passes a2a-sdk's protobuf parser, or its 0.3 models, with nothing ignored or lost."""

import json

import pytest
from a2a import types
from a2a.compat.v0_3 import types as v03_types
from a2a.utils.errors import A2A_ERROR_MAPPING, JSON_RPC_ERROR_CODE_MAP
from google.api.annotations_pb2 import http
from google.protobuf.json_format import MessageToDict, ParseDict
from hypothesis import given
from hypothesis import strategies as st

import a2a_async
from a2a_async import Role, TaskState, jsontext
from a2a_async.wire import JSONRPC, JSONRPC_03
from a2a_async.wire import operations as ops
from tests.wire import values
from tests.wire.values import encode_event, encode_json, run_seeded

METHODS = types.a2a_pb2.DESCRIPTOR.services_by_name["A2AService"].methods_by_name


def parse_proto(descriptor, value):
    return ParseDict(value, getattr(types.a2a_pb2, descriptor.name)())


def assert_valid_v03(model_type, value):
    """The models ignore unknown keys and fill in missing ones, so compare with the validated value."""
    validated = model_type.model_validate(value).model_dump(mode="json", by_alias=True, exclude_unset=True)
    assert validated == value


@run_seeded(80)
@given(values.EVENTS)
def test_events(event):
    body = encode_event(JSONRPC, event)[1]
    parsed = ParseDict(json.loads(body)["result"], types.StreamResponse())
    assert JSONRPC.read_event(b"", encode_json({"result": MessageToDict(parsed)})) == event
    assert_valid_v03(v03_types.SendStreamingMessageSuccessResponse, json.loads(encode_event(JSONRPC_03, event)[1]))


@run_seeded(100)
@given(st.data())
def test_requests(data):
    operation = data.draw(st.sampled_from(ops.OPERATIONS))
    request = data.draw(values.REQUESTS[operation.request_type])
    call = json.loads(JSONRPC.write_request(operation, request).body)
    parsed = parse_proto(METHODS[call["method"]].input_type, call["params"])
    assert JSONRPC.read_request(operation, encode_json(MessageToDict(parsed))) == request
    if operation.v03_method:
        call = json.loads(JSONRPC_03.write_request(operation, request).body)
        # A method that takes nothing gets the empty `params` that JSON-RPC allows.
        assert_valid_v03(v03_types.A2ARequest, {key: value for key, value in call.items() if value != {}})


@run_seeded(15)
@given(values.TASKS, values.build_webhooks(values.IDS))
def test_replies(task, webhook):
    for operation, reply, v03_type in (
        (ops.SEND, values.to_server_value(task), v03_types.SendMessageSuccessResponse),
        (ops.CANCEL, values.to_server_value(task), v03_types.CancelTaskSuccessResponse),
        (ops.LIST, ops.ListTasksResponse([task], "", 1, 1), None),
        (ops.GET_WEBHOOK, webhook, v03_types.GetTaskPushNotificationConfigSuccessResponse),
        (
            ops.LIST_WEBHOOKS,
            ops.ListPushConfigsResponse([webhook]),
            v03_types.ListTaskPushNotificationConfigSuccessResponse,
        ),
    ):
        assert parse_proto(
            METHODS[operation.method].output_type, json.loads(JSONRPC.write_reply(operation, reply))
        ).ByteSize()
        if v03_type:
            assert_valid_v03(v03_type, json.loads(values.encode_reply(JSONRPC_03, operation, reply)))


def test_operation_table_matches_proto_service():
    assert {operation.method for operation in ops.OPERATIONS} == set(METHODS)
    for operation in ops.OPERATIONS:
        method = METHODS[operation.method]
        rule = method.GetOptions().Extensions[http]
        http_method = rule.WhichOneof("pattern")
        assert operation.rest_route == f"{http_method.upper()} {getattr(rule, http_method)}".replace("=*", "").replace(
            "task_id", "taskId"
        )
        assert operation.is_streaming == method.server_streaming


@pytest.mark.parametrize("name", ["Task", "Message", "Part", "AgentSkill", "AgentInterface", "AgentCapabilities"])
def test_model_types_have_proto_fields(name):
    sdk_type = {field.json_name for field in getattr(types, name).DESCRIPTOR.fields}
    assert set(getattr(a2a_async, name).__struct_encode_fields__) == sdk_type


def test_enums_are_in_the_order_of_their_numbers():
    for own_type, sdk_type in ((TaskState, types.TaskState), (Role, types.Role)):
        assert [(member.value, number) for number, member in enumerate(own_type)] == sdk_type.items()


def test_errors_have_the_sdks_codes_and_reasons():
    for sdk_type, (status, name, reason) in A2A_ERROR_MAPPING.items():
        own_type = getattr(a2a_async, sdk_type.__name__)
        assert (own_type.code, own_type.rpc_status, own_type.reason) == (
            JSON_RPC_ERROR_CODE_MAP[sdk_type],
            name,
            reason,
        )
        assert own_type.http_status == status


def test_unicode_line_terminators_are_escaped():
    assert jsontext.encode("é\u2028\u2029\x85\r\n") == '"é\\u2028\\u2029\\u0085\\r\\n"'.encode()


def test_bytes_use_standard_base64_and_survive_protobufs_parser():
    """ProtoJSON prescribes this alphabet, and parsers such as Go's encoding/json accept no other."""
    part = a2a_async.Part(raw=b"\xfb\xff\xbf")
    assert jsontext.encode(part) == b'{"raw":"+/+/"}'
    assert ParseDict(json.loads(jsontext.encode(part)), types.Part()).raw == part.raw


def test_v03_configuration_always_has_accepted_output_modes():
    request = ops.SendMessageRequest(message=a2a_async.Message([a2a_async.Part("a")]))
    call = json.loads(JSONRPC_03.write_request(ops.SEND, request).body)
    assert call["params"]["configuration"] == {"blocking": True, "acceptedOutputModes": []}
