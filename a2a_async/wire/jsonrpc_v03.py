"""A2A 0.3 over JSON-RPC. Only text updates are decoded here; `normalization` handles all other 0.3 input."""

from contextlib import suppress
from typing import Any, Literal, cast

from msgspec import UNSET, Raw, Struct, json

from a2a_async import jsontext
from a2a_async.errors import UnsupportedOperationError
from a2a_async.model import (
    STATES_BY_LABEL,
    AgentCard,
    Artifact,
    Empty,
    ListPushConfigsRequest,
    ListPushConfigsResponse,
    Message,
    Metadata,
    Model,
    Part,
    PushConfigRequest,
    Request,
    Role,
    SendMessageConfiguration,
    SendMessageRequest,
    Snapshot,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskPushNotificationConfig,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
    Update,
)
from a2a_async.model.tasks import Timestamp
from a2a_async.wire import cards
from a2a_async.wire.codec import EncodedRequest, ServerEvent, omit_none, to_stream_response
from a2a_async.wire.jsonrpc import JsonRpc, Result
from a2a_async.wire.normalization import wrap_data
from a2a_async.wire.operations import DELETE_WEBHOOK, GET_WEBHOOK, LIST_WEBHOOKS, Operation


# Most events are updates that contain only text, so they are structs, which encode and decode faster than dicts.
class _TextPart(Model, tag_field="kind", tag="text"):
    text: str
    metadata: Metadata | None = None


class _Artifact[P](Model):
    artifact_id: str
    parts: list[P]
    name: str | None = None
    description: str | None = None
    metadata: Metadata | None = None
    extensions: list[str] | None = None


class _ArtifactUpdate[P](Model, tag_field="kind", tag="artifact-update"):
    task_id: str
    context_id: str
    artifact: _Artifact[P]
    append: bool
    last_chunk: bool
    metadata: Metadata | None = None


class _Message[P](Model, tag_field="kind", tag="message"):
    role: Literal["user", "agent"]
    message_id: str
    parts: list[P]
    context_id: str | None = None
    task_id: str | None = None
    metadata: Metadata | None = None
    extensions: list[str] | None = None
    reference_task_ids: list[str] | None = None


class _Status[P](Model):
    state: str
    message: _Message[P] | None = None
    timestamp: Timestamp | None = None


class _StatusUpdate[P](Model, tag_field="kind", tag="status-update"):
    task_id: str
    context_id: str
    status: _Status[P]
    final: bool
    metadata: Metadata | None = None


_decode_update = json.Decoder(Result[_ArtifactUpdate[_TextPart] | _StatusUpdate[_TextPart]]).decode


class JsonRpcV03(JsonRpc):
    """The codec of A2A 0.3 over JSON-RPC."""

    version = "0.3"
    uses_v1_json = False

    def get_method(self, operation: Operation[Any]) -> str | None:
        return operation.v03_method

    def select_dialect(self, params: Raw) -> JsonRpc:
        with suppress(ValueError, RecursionError):
            if (message := _decode_kind_probe(params).message) and not any(
                item.kind for item in (message, *message.parts)
            ):
                return _MIXED_DIALECT
        return self

    def write_request(self, operation: Operation[Any], request: Request) -> EncodedRequest:
        if operation.v03_method is None:
            raise UnsupportedOperationError(f"A2A 0.3 has no {operation.method}")
        return self._build_request(operation.v03_method, _write_value(request))

    def read_request(self, operation: Operation[Any], params: Raw) -> Request:
        if operation in (GET_WEBHOOK, LIST_WEBHOOKS, DELETE_WEBHOOK):  # In these requests `id` is the task id.
            with suppress(ValueError):  # The decoder below reports the error.
                match jsontext.decode(bytes(params)):
                    case {"id": task_id, **other_fields}:
                        webhook_id = other_fields.get("pushNotificationConfigId") or task_id
                        params = Raw(jsontext.encode({"taskId": task_id, "id": webhook_id}))
        request = super().read_request(operation, params)
        if isinstance(request, TaskPushNotificationConfig):
            request.id = request.id or request.task_id  # 0.3 callers fetch an unnamed config by the task's id
        return request

    def write_reply(self, operation: Operation[Any], reply: object) -> bytes:
        return jsontext.encode(_write_value(reply))

    def write_event(self, event: ServerEvent) -> tuple[str, object]:
        return "", _write_value(event)

    def _read_common_event(self, data: bytes) -> Update:
        source = _decode_update(data).result
        if isinstance(source, _ArtifactUpdate):
            artifact = _read_artifact(source.artifact)
            return TaskArtifactUpdateEvent(
                source.task_id, source.context_id, artifact, source.append, source.last_chunk, source.metadata
            )
        if source.status.state not in STATES_BY_LABEL:
            raise ValueError("The state needs normalization")
        message = _read_message(source.status.message) if source.status.message else None
        status = TaskStatus(STATES_BY_LABEL[source.status.state], message, source.status.timestamp)
        return TaskStatusUpdateEvent(source.task_id, source.context_id, status, source.metadata)


class _MixedDialect(JsonRpcV03):
    """fasta2a's client uses the 0.3 method names and enum values with the 1.0 schema, and decodes no other.

    A hand-written 0.3 request may lack every `kind` too, so the response has the fields of both versions.
    """

    def write_reply(self, operation: Operation[Any], reply: object) -> bytes:
        if operation.reply_type is not StreamResponse:
            return super().write_reply(operation, reply)
        return jsontext.encode(self.write_event(cast(ServerEvent, reply))[1])

    def write_event(self, event: ServerEvent) -> tuple[str, object]:
        v1_fields = jsontext.to_builtins(to_stream_response(event))
        return "", _convert_enums(v1_fields) | jsontext.to_builtins(_write_value(event))


class _KindProbe(Struct):
    """The fields of a request that show whether its message or any of its parts has a `kind`."""

    kind: str = ""
    message: _KindProbe | None = None
    parts: tuple[_KindProbe, ...] = ()


_MIXED_DIALECT = _MixedDialect()
_decode_kind_probe = json.Decoder(_KindProbe).decode


def _read_artifact(source: _Artifact[_TextPart]) -> Artifact:
    return Artifact(
        [Part(part.text, metadata=part.metadata) for part in source.parts],
        artifact_id=source.artifact_id,
        name=source.name,
        description=source.description,
        metadata=source.metadata,
        extensions=source.extensions,
    )


def _read_message(source: _Message[_TextPart]) -> Message:
    return Message(
        [Part(part.text, metadata=part.metadata) for part in source.parts],
        role=Role[source.role.upper()],
        message_id=source.message_id,
        context_id=source.context_id,
        task_id=source.task_id,
        metadata=source.metadata,
        extensions=source.extensions,
        reference_task_ids=source.reference_task_ids,
    )


def _convert_enums(value: Any, key: str = "") -> Any:
    if key in ("state", "role"):
        return TaskState(value).label if key == "state" else Role(value).name.lower()
    if type(value) is list and key == "history":
        return [_convert_enums(item) for item in value]
    if type(value) is dict and key != "metadata":
        return {name: _convert_enums(item, name) for name, item in value.items()}
    return value


def _write_value(value: object) -> object:
    match value:
        case TaskArtifactUpdateEvent():
            artifact = _write_artifact(value.artifact)
            return _ArtifactUpdate(
                value.task_id, value.context_id, artifact, value.append, value.last_chunk, value.metadata
            )
        case TaskStatusUpdateEvent():
            return _StatusUpdate(
                value.task_id, value.context_id, _write_status(value.status), value.state.inactive, value.metadata
            )
        case Snapshot():
            return _write_task(value.task)
        case Message():
            return _write_message(value)
        case SendMessageRequest():
            configuration = _write_configuration(value.configuration or SendMessageConfiguration())
            return omit_none(
                message=_write_message(value.message), configuration=configuration, metadata=value.metadata
            )
        case TaskPushNotificationConfig():
            return {"taskId": value.task_id, "pushNotificationConfig": write_webhook(value)}
        case PushConfigRequest():
            return {"id": value.task_id, "pushNotificationConfigId": value.id}
        case ListPushConfigsRequest():
            return {"id": value.task_id}
        case ListPushConfigsResponse():
            return [_write_value(config) for config in value.configs]
        case AgentCard():
            return cards.write_card(value, plain_url=None)
        case Empty():
            return None
    return value


def _write_task(task: Task) -> object:
    return omit_none(
        kind="task",
        id=task.id,
        contextId=task.context_id,
        status=_write_status(task.status),
        artifacts=[_write_artifact(artifact) for artifact in task.artifacts] or None,
        history=[_write_message(message) for message in task.history] or None,
        metadata=task.metadata,
    )


def _write_status(status: TaskStatus) -> _Status[object]:
    state = "unknown" if status.state is TaskState.UNSPECIFIED else status.state.label
    return _Status(state, _write_message(status.message) if status.message else None, status.timestamp)


def _write_message(message: Message) -> _Message[object]:
    return _Message(
        role="agent" if message.role is Role.AGENT else "user",
        message_id=message.message_id,
        parts=[_write_part(part) for part in message.parts],
        context_id=message.context_id,
        task_id=message.task_id,
        metadata=message.metadata,
        extensions=message.extensions,
        reference_task_ids=message.reference_task_ids,
    )


def _write_artifact(artifact: Artifact) -> _Artifact[object]:
    parts = [_write_part(part) for part in artifact.parts]
    return _Artifact(
        artifact.artifact_id, parts, artifact.name, artifact.description, artifact.metadata, artifact.extensions
    )


def _write_part(part: Part) -> object:
    if part.text is not None:
        return _TextPart(part.text, part.metadata)
    if part.data is not UNSET:
        data, metadata = wrap_data(part)
        return omit_none(kind="data", data=data, metadata=metadata)
    file = omit_none(bytes=part.raw, uri=part.url, name=part.filename, mimeType=part.media_type)
    return omit_none(kind="file", file=file, metadata=part.metadata)


def _write_configuration(configuration: SendMessageConfiguration) -> object:
    webhook = configuration.task_push_notification_config
    return omit_none(
        blocking=not configuration.return_immediately,
        acceptedOutputModes=configuration.accepted_output_modes or [],  # Some servers require it.
        historyLength=configuration.history_length,
        pushNotificationConfig=webhook and write_webhook(webhook),
    )


def write_webhook(webhook: TaskPushNotificationConfig) -> object:
    """Return the 0.3 PushNotificationConfig of `webhook`, which is the same on every binding."""
    auth = webhook.authentication
    authentication = auth and omit_none(schemes=[auth.scheme], credentials=auth.credentials)
    return omit_none(id=webhook.id or None, url=webhook.url, token=webhook.token, authentication=authentication)
