"""Converts between the model and the ProtoJSON form of A2A 0.3, which its HTTP+JSON and gRPC bindings share.

That schema differs from 0.3's JSON-RPC schema: it has resource names for ids, `content` for a message's parts, and no
`kind`. The readers return JSON that `decoding` accepts, and leave unrecognized values for it to reject.
"""

from base64 import b64decode, b64encode
from contextlib import suppress
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from a2a_async.errors import UnsupportedOperationError
from a2a_async.model import (
    Artifact,
    CancelTaskRequest,
    GetTaskRequest,
    ListPushConfigsRequest,
    ListPushConfigsResponse,
    Message,
    Part,
    PushConfigRequest,
    Request,
    SendMessageConfiguration,
    SendMessageRequest,
    StreamResponse,
    SubscribeToTaskRequest,
    Task,
    TaskArtifactUpdateEvent,
    TaskPushNotificationConfig,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from a2a_async.wire.codec import omit_none
from a2a_async.wire.jsonrpc_v03 import write_webhook
from a2a_async.wire.normalization import get_field, wrap_data

_TASK_PREFIX = "tasks/"
_WEBHOOK_INFIX = "/pushNotificationConfigs/"

_KEYS_BY_ALIAS = {"content": "parts", "msg": "message", "update": "message", "request": "message"}
_CONTAINER_KEYS = {"task", "message", "status", "history", "artifact", "artifacts"}
_CONTAINER_KEYS |= {"statusUpdate", "status_update", "artifactUpdate", "artifact_update"}


def write_request(request: Request) -> dict[str, object]:
    """Return the ProtoJSON of `request`, with values that `jsontext` can encode.

    Raises:
        UnsupportedOperationError: The message has `reference_task_ids`, for which this schema has no field.
    """
    match request:
        case SendMessageRequest():
            return _write_send_request(request)
        case GetTaskRequest():
            return omit_none(name=_TASK_PREFIX + request.id, historyLength=request.history_length)
        case CancelTaskRequest() | SubscribeToTaskRequest():
            return {"name": _TASK_PREFIX + request.id}
        case TaskPushNotificationConfig():
            return {"parent": _TASK_PREFIX + request.task_id, "configId": request.id, "config": _write_config(request)}
        case PushConfigRequest():
            return {"name": _build_webhook_name(request)}
        case ListPushConfigsRequest():
            parent = _TASK_PREFIX + request.task_id
            return omit_none(parent=parent, pageSize=request.page_size, pageToken=request.page_token)
    return {}


def write_response(response: object) -> object:
    """Return the ProtoJSON of `response` or of a part of one, with values that `jsontext` can encode."""
    match response:
        case StreamResponse(artifact_update=TaskArtifactUpdateEvent() as update):
            return {"artifactUpdate": _write_artifact_update(update)}
        case StreamResponse(status_update=TaskStatusUpdateEvent() as status_update):
            return {"statusUpdate": _write_status_update(status_update)}
        case StreamResponse(message=Message() as message):
            return {"message": _write_message(message)}
        case StreamResponse(task=Task() as task):
            return {"task": _write_task(task)}
        case Task():
            return _write_task(response)
        case TaskPushNotificationConfig():
            return _write_config(response)
        case ListPushConfigsResponse():
            return {"configs": list(map(_write_config, response.configs)), "nextPageToken": response.next_page_token}
    return response


def read_request(request_type: type[Request], fields: dict[str, Any]) -> dict[str, Any]:
    """Convert `fields`, the ProtoJSON of a 0.3 request, to the JSON of `request_type`."""
    if request_type is SendMessageRequest:
        return {**_read_content(fields), "configuration": _read_configuration(fields.get("configuration"))}
    task_id, webhook_id = _parse_name(fields.get("parent") or fields.get("name"))
    if request_type is TaskPushNotificationConfig:
        # The specification's HTTP body is `config`, and a2a-sdk's is the whole request.
        config = fields["config"] if type(fields.get("config")) is dict else fields
        webhook = get_field(config, "pushNotificationConfig")
        webhook = webhook if type(webhook) is dict else {}
        # 0.3 callers fetch a config that has no id by the task's id.
        return {**webhook, "taskId": task_id, "id": webhook.get("id") or get_field(fields, "configId") or task_id}
    if request_type in (PushConfigRequest, ListPushConfigsRequest):
        return {**fields, "taskId": task_id, "id": webhook_id or task_id}
    return {**fields, "id": task_id}


def read_response(response_type: type, value: Any) -> Any:
    """Convert `value`, the ProtoJSON of a 0.3 response or event, to the JSON of `response_type`."""
    if response_type is ListPushConfigsResponse and type(value) is dict and type(value.get("configs")) is list:
        return {**value, "configs": list(map(_read_config, value["configs"]))}
    if response_type is TaskPushNotificationConfig:
        return _read_config(value)
    return _read_content(value) if response_type in (StreamResponse, Task) else value


def _write_send_request(request: SendMessageRequest) -> dict[str, object]:
    if request.message.reference_task_ids:
        raise UnsupportedOperationError("A2A 0.3 has `reference_task_ids` only on JSON-RPC")
    options = request.configuration or SendMessageConfiguration()
    webhook = options.task_push_notification_config
    configuration = omit_none(
        blocking=not options.return_immediately,
        acceptedOutputModes=options.accepted_output_modes,
        historyLength=options.history_length,
        pushNotification=webhook and write_webhook(webhook),
    )
    return omit_none(message=_write_message(request.message), configuration=configuration, metadata=request.metadata)


def _write_artifact_update(update: TaskArtifactUpdateEvent) -> object:
    return replace(update, artifact=_write_artifact(update.artifact))


def _write_status_update(update: TaskStatusUpdateEvent) -> object:
    return omit_none(
        taskId=update.task_id,
        contextId=update.context_id,
        status=_write_status(update.status),
        final=update.state.inactive,
        metadata=update.metadata,
    )


def _write_task(task: Task) -> object:
    return replace(
        task,
        status=_write_status(task.status),
        artifacts=list(map(_write_artifact, task.artifacts)),
        history=list(map(_write_message, task.history)),
    )


def _write_status(status: TaskStatus) -> object:
    state = "TASK_STATE_CANCELLED" if status.state is TaskState.CANCELED else status.state
    return replace(status, state=state, message=status.message and _write_message(status.message))


def _write_message(message: Message) -> object:
    return omit_none(
        messageId=message.message_id,
        contextId=message.context_id,
        taskId=message.task_id,
        role=message.role,
        content=list(map(_write_part, message.parts)),
        metadata=message.metadata,
        extensions=message.extensions,
    )


def _write_artifact(artifact: Artifact) -> object:
    return replace(artifact, parts=list(map(_write_part, artifact.parts)))


def _write_part(part: Part) -> object:
    if part.text is not None:
        return omit_none(text=part.text, metadata=part.metadata)
    if part.data is not UNSET:
        data, metadata = wrap_data(part)
        return omit_none(data={"data": data}, metadata=metadata)
    # a2a-sdk puts a file's base64 text in this bytes field, and fails on anything else.
    content = None if part.raw is None else b64encode(part.raw)
    file = omit_none(fileWithBytes=content, fileWithUri=part.url, mimeType=part.media_type, name=part.filename)
    return omit_none(file=file, metadata=part.metadata)


def _write_config(webhook: TaskPushNotificationConfig) -> object:
    return {"name": _build_webhook_name(webhook), "pushNotificationConfig": write_webhook(webhook)}


def _build_webhook_name(source: TaskPushNotificationConfig | PushConfigRequest) -> str:
    return _TASK_PREFIX + source.task_id + _WEBHOOK_INFIX + source.id


def _parse_name(name: object) -> tuple[str, str]:
    """Return the task id and the webhook id in the resource name `name`. A missing one is empty."""
    path = name.removeprefix(_TASK_PREFIX) if type(name) is str else ""
    task_id, _, webhook_id = path.partition(_WEBHOOK_INFIX[:-1])
    return task_id, webhook_id.removeprefix("/")


def _read_config(value: Any) -> Any:
    if type(value) is not dict or "name" not in value:
        return value
    task_id, webhook_id = _parse_name(value["name"])
    return {**value, "taskId": task_id, "id": webhook_id}


def _read_configuration(value: Any) -> Any:
    if type(value) is not dict:
        return value
    # ProtoJSON omits `blocking` when it is false.
    return {"blocking": False, "pushNotificationConfig": get_field(value, "pushNotification"), **value}


def _read_content(value: Any) -> Any:
    """Rename the fields of the tasks, events and messages in `value`, and convert their parts."""
    if type(value) is list:
        return list(map(_read_content, value))
    if type(value) is not dict:
        return value
    fields = {_KEYS_BY_ALIAS.get(key, key): item for key, item in value.items()}
    for key in fields.keys() & _CONTAINER_KEYS:
        fields[key] = _read_content(fields[key])
    if type(fields.get("parts")) is list:
        fields["parts"] = list(map(_read_part, fields["parts"]))
    return fields


def _read_part(value: Any) -> Any:
    if type(value) is not dict or "kind" in value:  # Some HTTP+JSON servers use the JSON-RPC schema.
        return value
    if type(file := value.get("file")) is dict:
        content = file.get("fileWithBytes", file.get("file_with_bytes"))
        return {**value, "file": {"bytes": _read_file(content), "uri": get_field(file, "fileWithUri"), **file}}
    if type(data := value.get("data")) is dict:
        return {**value, "data": data.get("data", {})}
    return value


def _read_file(content: Any) -> Any:
    """Return the bytes of a file. `content` is a2a-sdk's base64 text or, from other peers, the bytes themselves."""
    with suppress(ValueError, TypeError):
        if type(content) is str:  # ProtoJSON's own base64 layer
            content = b64decode(content, validate=True)
        return b64decode(content, validate=True, canonical=True)
    return content
