"""Builds protobuf descriptors from tables of fields.

They are registered in a private pool: a second definition of A2A's messages in the default pool would conflict with
a2a-sdk's in the same process.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from a2a_async.errors import require_extra

with require_extra("grpc"):
    from google.protobuf import any_pb2, duration_pb2, empty_pb2, struct_pb2, timestamp_pb2
    from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto
    from google.protobuf.descriptor_pool import DescriptorPool
    from google.protobuf.message_factory import GetMessageClass

STRUCT = ".google.protobuf.Struct"
TIMESTAMP = ".google.protobuf.Timestamp"
VALUE = ".google.protobuf.Value"
EMPTY = ".google.protobuf.Empty"
SERVICE_NAME = "A2AService"

POOL = DescriptorPool()

_WELL_KNOWN_FILES = [module.DESCRIPTOR for module in (any_pb2, duration_pb2, empty_pb2, struct_pb2, timestamp_pb2)]
_SCALAR_TYPES = ("string", "bytes", "bool", "int32")

for _file in _WELL_KNOWN_FILES:
    POOL.AddSerializedFile(_file.serialized_pb)


class Field(NamedTuple):
    """A field of a message. `label` is empty, `repeated`, `optional`, or `map` for a map from strings to `type`."""

    number: int
    name: str
    type: str = "string"
    label: str = ""
    oneof: str = ""
    json_name: str = ""


class Method(NamedTuple):
    """An RPC, with the names of its request and response messages."""

    name: str
    request: str
    response: str
    is_streaming: bool = False


def register_package(
    package: str,
    messages: Mapping[str, Sequence[Field]],
    enums: Mapping[str, Sequence[str]] | None = None,
    methods: Sequence[Method] = (),
) -> None:
    """Add a protobuf package to `POOL`.

    Args:
        package: The package's full name.
        messages: The fields of each message.
        enums: The value names of each enum, in the order of their numbers from 0.
        methods: The RPCs of the package's `A2AService`, if it has one.
    """
    dependencies = [file.name for file in _WELL_KNOWN_FILES]
    file = FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto3", dependency=dependencies)
    for name, value_names in (enums or {}).items():
        file.enum_type.add(name=name, value=[{"name": item, "number": index} for index, item in enumerate(value_names)])
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        # An optional field has a synthetic oneof, which must follow the real ones.
        for field in sorted(fields, key=lambda field: field.label == "optional"):
            _add_field(message, field)
    if methods:
        service = file.service.add(name=SERVICE_NAME)
        for name, request, response, is_streaming in methods:
            service.method.add(name=name, input_type=request, output_type=response, server_streaming=is_streaming)
    POOL.Add(file)


def get_message_class(full_name: str) -> Any:
    """Return the class of the message `full_name` in `POOL`."""
    return GetMessageClass(POOL.FindMessageTypeByName(full_name))


def _add_field(message: DescriptorProto, field: Field) -> None:
    descriptor = message.field.add(name=field.name, number=field.number, json_name=field.json_name or None)
    is_repeated = field.label in ("repeated", "map")
    descriptor.label = FieldDescriptorProto.LABEL_REPEATED if is_repeated else FieldDescriptorProto.LABEL_OPTIONAL
    if field.label == "map":
        descriptor.type_name = _add_map_entry(message, field)
    elif field.type in _SCALAR_TYPES:
        descriptor.type = FieldDescriptorProto.Type.Value(f"TYPE_{field.type.upper()}")
    else:
        descriptor.type_name = field.type
    if field.label == "optional":
        descriptor.proto3_optional = True
        descriptor.oneof_index = _add_oneof(message, f"_{field.name}")
    elif field.oneof:
        descriptor.oneof_index = _add_oneof(message, field.oneof)


def _add_map_entry(message: DescriptorProto, field: Field) -> str:
    """Add the entry type of the map `field` to `message`, and return its name."""
    name = field.name.title().replace("_", "") + "Entry"
    entry = message.nested_type.add(name=name, options={"map_entry": True})
    _add_field(entry, Field(1, "key"))
    _add_field(entry, Field(2, "value", field.type))
    return name


def _add_oneof(message: DescriptorProto, name: str) -> int:
    """Add the oneof `name` to `message` unless it exists, and return its index."""
    names = [oneof.name for oneof in message.oneof_decl]
    if name in names:
        return names.index(name)
    message.oneof_decl.add(name=name)
    return len(names)
