"""The plain protocol: a small REST and SSE form of A2A. docs/protocol.md describes it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, cast

from msgspec import UNSET

from a2a_async import jsontext
from a2a_async.errors import InvalidParamsError, UnsupportedOperationError
from a2a_async.model import (
    APP_EVENT,
    FROM_SNAPSHOT,
    PREVIOUS_STATE,
    PROGRESS,
    Artifact,
    Message,
    Metadata,
    Model,
    Part,
    Request,
    Role,
    SendMessageRequest,
    Snapshot,
    StreamResponse,
    Task,
    TaskArtifactUpdateEvent,
    TaskEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
    generate_id,
)
from a2a_async.wire import decoding
from a2a_async.wire import errors as wire_errors
from a2a_async.wire.codec import EncodedRequest, ServerEvent, build_decode_error, omit_none
from a2a_async.wire.operations import CANCEL, SEND, Operation
from a2a_async.wire.rest import Rest, expand_path

_PARTS_TYPE = "parts"  # The type of content that is neither one text nor one JSON value.


# Most events are chunks, so they are structs, which encode faster than dicts.
class _Artifact(Model):
    id: str
    type: str
    content: object
    mime_type: str | None = None
    name: str | None = None
    description: str | None = None
    metadata: Metadata | None = None


class _ArtifactEvent(Model):
    task_id: str
    artifact: _Artifact
    append: bool
    last_chunk: bool = False
    from_snapshot: bool = False


class Plain(Rest):
    """The codec of the plain protocol."""

    version = "plain"
    uses_v1_json = False

    def get_route(self, operation: Operation[Any]) -> str | None:
        return operation.plain_route

    def write_request(self, operation: Operation[Any], request: Request) -> EncodedRequest:
        if operation.plain_route is None:
            raise UnsupportedOperationError(f"The plain protocol has no {operation.method}")
        method, path = operation.plain_route.split()
        if not isinstance(request, SendMessageRequest):
            return EncodedRequest(method, expand_path(path, {"id": getattr(request, "id", "")}), None)
        if request.configuration and request.configuration.task_push_notification_config:
            raise UnsupportedOperationError("The plain protocol has no webhooks")
        message = request.message
        metadata = {**(request.metadata or {}), **(message.metadata or {})}
        fields = omit_none(skill=metadata.pop("skill", None), taskId=message.task_id, contextId=message.context_id)
        return EncodedRequest(
            method, path, jsontext.encode_checked(fields | _write_input(message) | {"metadata": metadata})
        )

    def read_reply[Reply](self, operation: Operation[Reply], body: bytes) -> Reply:
        try:
            task = _read_task(jsontext.decode(body))
        except ValueError as error:
            if operation is not CANCEL:
                raise build_decode_error(body, error) from None
            task = _read_task({"message": body.decode(errors="replace")})
        if operation is CANCEL and task.state is TaskState.UNSPECIFIED:
            task.status.state = TaskState.CANCELED
        if operation is not SEND:
            return cast(Reply, task)
        if task.state is TaskState.UNSPECIFIED:
            task.status.state = TaskState.SUBMITTED
        direct_reply = task.status.message if task.state is TaskState.COMPLETED and not task.id else None
        return cast(Reply, StreamResponse.from_event(direct_reply or task))

    def read_event(self, name: bytes, data: bytes) -> TaskEvent | None:
        if name == b"error":
            raise wire_errors.decode_error_text(data)
        if name in (b"artifact", b"progress", b"state", b"task"):
            with suppress(ValueError):
                if event := _read_event(name, jsontext.decode(data)):
                    return event
        app_event = {"name": name.decode(errors="replace") or "message", "data": data.decode(errors="replace")}
        return TaskStatusUpdateEvent("", "", TaskStatus(TaskState.WORKING), {APP_EVENT: app_event})

    def write_reply(self, operation: Operation[Any], reply: object) -> bytes:
        if isinstance(reply, Message):
            return jsontext.encode(_write_task(Snapshot(Task.from_message(reply))))
        return jsontext.encode(_write_task(cast(Snapshot, reply)))

    def write_event(self, event: ServerEvent) -> tuple[str, object]:
        if isinstance(event, TaskArtifactUpdateEvent):
            artifact = _write_artifact(event.artifact)
            from_snapshot = bool(event.metadata and event.metadata.get(FROM_SNAPSHOT))
            return "artifact", _ArtifactEvent(event.task_id, artifact, event.append, event.last_chunk, from_snapshot)
        if not isinstance(event, TaskStatusUpdateEvent):
            return "task", _write_task(cast(Snapshot, event))
        if app_event := event.app_event:
            return app_event
        fields = {"taskId": event.task_id, **_write_message(event.status), "timestamp": event.status.timestamp}
        if previous := (event.metadata or {}).get(PREVIOUS_STATE):
            return "state", {**fields, "from": TaskState(previous).label, "to": event.state.label}
        return "progress", {"message": "", **fields, **omit_none(progress=event.progress)}

    def _merge_parameters(self, operation: Operation[Any], fields: Mapping[str, str], body: dict[str, Any]) -> object:
        if operation is not SEND:
            return dict(fields)
        if "input" not in body:
            raise InvalidParamsError("`input` is required")
        message = {
            "role": "user",
            "messageId": body.get("messageId") or generate_id(),
            "taskId": body.get("taskId") or body.get("task_id"),
            "contextId": body.get("contextId") or body.get("context_id"),
            "metadata": omit_none(skill=body.get("skill")) or None,
            "parts": _read_input(body),
        }
        return {"message": message, "metadata": body.get("metadata"), "configuration": {"blocking": False}, **fields}


def _write_content(parts: list[Part]) -> tuple[str, object]:
    if len(parts) == 1 and not parts[0].filename and not parts[0].metadata:
        if parts[0].text is not None:
            return "text", parts[0].text
        if parts[0].data is not UNSET and not isinstance(parts[0].data, str):
            return "data", parts[0].data
    return _PARTS_TYPE, parts


def _write_input(message: Message) -> dict[str, object]:
    match message.parts:
        case [Part(data={"text": str(text)} as data), Part(text=part_text)] if part_text == text:
            return {"input": data}
    content_type, content = _write_content(message.parts)
    return {"input": content, "inputType": content_type} if content_type == _PARTS_TYPE else {"input": content}


def _write_message(status: TaskStatus) -> dict[str, object]:
    if status.message is None:
        return {}
    if status.message.role is Role.USER:
        return _write_input(status.message)
    content_type, _ = _write_content(status.message.parts)
    return omit_none(message=status.text, parts=None if content_type == "text" else status.message.parts)


def _write_artifact(artifact: Artifact) -> _Artifact:
    content_type, content = _write_content(artifact.parts)
    media_type = None if content_type == _PARTS_TYPE else artifact.parts[0].media_type
    return _Artifact(
        artifact.artifact_id, content_type, content, media_type, artifact.name, artifact.description, artifact.metadata
    )


def _write_task(snapshot: Snapshot) -> object:
    task = snapshot.task
    transitions = snapshot.transitions
    first_message = task.history[0] if task.history else None
    return (
        omit_none(
            id=task.id,
            contextId=task.context_id,
            skill=snapshot.skill or None,
            state=task.state.label,
            output=_get_output(task),
            artifacts=[_write_artifact(artifact) for artifact in task.artifacts],
            metadata=task.metadata or {},
            history=[{"state": status.state.label, "timestamp": status.timestamp} for status in transitions],
            createdAt=transitions[0].timestamp if transitions else None,
            updatedAt=task.status.timestamp,
        )
        | _write_message(task.status)
        | (_write_input(first_message) if first_message and first_message.role is Role.USER else {})
    )


def _get_output(task: Task) -> object:
    """Turns are not separated: a 0.1.0 client takes any other text than the artifacts' as one more artifact."""
    if task.state is not TaskState.COMPLETED:
        return None
    return "".join([artifact.text for artifact in task.artifacts]) or task.text or task.data


def _read_identifier(value: object) -> str:
    """Return an id or a name, which may be a number, as a string. Any other `value` gives an empty string."""
    return str(value) if type(value) in (str, int, float) else ""


def _read_content(content: object, content_type: object = None, media_type: object = None) -> list[Part]:
    if content_type == _PARTS_TYPE:
        return decoding.convert_document(content, list[Part])
    media_type = media_type if isinstance(media_type, str) else None
    return [
        Part(content, media_type=media_type) if isinstance(content, str) else Part(data=content, media_type=media_type)
    ]


def _read_input(value: dict[str, Any]) -> list[Part]:
    parts = _read_content(value["input"], value.get("inputType"))
    match value["input"]:
        case {"text": str(text)}:
            parts.append(Part(text))
    return parts


def _read_status(state: object, timestamp: object, value: dict[str, Any]) -> TaskStatus:
    status = decoding.read_status(state, timestamp)
    if value.get("parts"):
        status.message = Message(_read_content(value["parts"], _PARTS_TYPE), role=Role.AGENT)
    elif content := value.get("message") or value.get("error"):
        status.message = Message(_read_content(content), role=Role.AGENT)
    return status


def _read_artifact(value: object) -> Artifact:
    fields = value if isinstance(value, dict) else {}
    content_type = fields.get("type")
    name = fields.get("name") or (None if content_type in ("text", "data", _PARTS_TYPE) else content_type)
    return Artifact(
        _read_content(fields.get("content", value), content_type, fields.get("mimeType")),
        artifact_id=_read_identifier(fields.get("id") or ""),
        name=_read_identifier(name) or None,
        description=fields["description"] if type(fields.get("description")) is str else None,
        metadata=fields["metadata"] if type(fields.get("metadata")) is dict else None,
    )


def _read_task(value: object) -> Task:
    if not isinstance(value, dict):
        raise ValueError("a task must be a JSON object")
    if type(value.get("status")) is dict:
        return decoding.convert_document(value, Task)
    artifacts = value.get("artifacts") or []
    task = Task(
        id=_read_identifier(value.get("id")) or _read_identifier(value.get("taskId")),
        context_id=_read_identifier(value.get("contextId")),
        status=_read_status(value.get("state") or value.get("status"), value.get("updatedAt"), value),
        artifacts=[_read_artifact(item) for item in (artifacts if type(artifacts) is list else [artifacts])],
        history=[Message(_read_input(value), role=Role.USER)] if "input" in value else [],
        metadata=value["metadata"] or None if type(value.get("metadata")) is dict else None,
    )
    if value.get("output") not in (None, _get_output(task)):
        task.artifacts.append(Artifact(_read_content(value["output"]), artifact_id="output"))
    return task


def _read_event(name: bytes, value: object) -> TaskEvent | None:
    if not isinstance(value, dict):
        return None
    task_id = _read_identifier(value.get("taskId"))
    if name == b"artifact" and "artifact" in value:
        append = value.get("append") is True
        last_chunk = value.get("lastChunk") is True
        metadata = {FROM_SNAPSHOT: True} if value.get(FROM_SNAPSHOT) else None
        return TaskArtifactUpdateEvent(task_id, "", _read_artifact(value["artifact"]), append, last_chunk, metadata)
    if name == b"progress" and ("progress" in value or "message" in value):
        status = _read_status("working", value.get("timestamp"), value)
        return TaskStatusUpdateEvent(task_id, "", status, omit_none(**{PROGRESS: value.get("progress")}) or None)
    if name == b"state" and "to" in value:
        status = _read_status(value["to"], value.get("timestamp"), value)
        if "input" in value:
            status.message = Message(_read_input(value), role=Role.USER)
        return TaskStatusUpdateEvent(task_id, "", status)
    return _read_task(value) if name == b"task" and "id" in value else None
