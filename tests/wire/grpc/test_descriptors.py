"""The descriptors match those of a2a-sdk, which is loaded in the same process."""

import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2
from a2a.types import a2a_pb2

from a2a_async.wire.grpc import GRPC, GRPC_03
from a2a_async.wire.grpc.descriptors import POOL

pytestmark = pytest.mark.parametrize(
    ("codec", "expected"), [(GRPC, a2a_pb2.DESCRIPTOR), (GRPC_03, a2a_v0_3_pb2.DESCRIPTOR)], ids=["1.0", "0.3"]
)


def describe_field(field):
    nested_type = field.message_type or field.enum_type
    is_widened = field.name == "history_length" and field.file.package == "a2a.v1"
    presence = None if is_widened else (field.has_presence, field.containing_oneof and field.containing_oneof.name)
    return field.name, field.json_name, field.type, field.is_repeated, nested_type and nested_type.full_name, presence


def describe_messages(messages):
    return {
        message.full_name: (
            {field.number: describe_field(field) for field in message.fields},
            describe_messages(message.nested_types),
        )
        for message in messages
    }


def describe_enums(file):
    return {name: {item.number: item.name for item in enum.values} for name, enum in file.enum_types_by_name.items()}


def describe_methods(service):
    return {
        method.full_name: (method.input_type.full_name, method.output_type.full_name, method.server_streaming)
        for method in service.methods
    }


def test_messages_and_enums(codec, expected):
    file = POOL.FindServiceByName(codec.service_name).file
    assert describe_enums(file) == describe_enums(expected)
    assert describe_messages(file.message_types_by_name.values()) == describe_messages(
        expected.message_types_by_name.values()
    )


def test_methods(codec, expected):
    service = POOL.FindServiceByName(codec.service_name)
    assert describe_methods(service) == describe_methods(expected.services_by_name["A2AService"])
